import sys  # MOVED

from sparring.demos import framing

sys.modules[__name__] = framing
