from sparring.terminal import SIGNALS as SIGNALS  # MOVED
from sparring.terminal import Interrupts as Interrupts  # MOVED
