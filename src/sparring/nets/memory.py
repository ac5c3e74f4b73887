from sparring.nets.layers import Memory  # noqa # MOVED
from sparring.nets.layers import unroll  # noqa # MOVED
