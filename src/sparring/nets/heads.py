from sparring.nets.layers import value_heads  # noqa # MOVED
from sparring.nets.policy import LOG_STD_RANGE  # noqa # MOVED
from sparring.nets.policy import ActionHeads  # noqa # MOVED
