from sparring.engines.builtin.ball import HALF_SIDE as HALF_SIDE  # MOVED
