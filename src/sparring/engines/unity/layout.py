from sparring.engines.unity.messages import (  # noqa: F401  # MOVED
    GOAL,
    PNG,
    ImageOrder,
    parse_version,
    read_sensor,
    split_key,
)
