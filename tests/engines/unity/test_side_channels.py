import struct
from contextlib import suppress

import pytest

from sparring.config.parameters import Uniform
from sparring.engines.unity.side_channels import (
    ENGINE,
    STATS,
    frame,
    parameter_frames,
    read_frames,
    read_stat,
)
from sparring.errors import ConfigError, GameError
from sparring.steps import Aggregation
from tests.damage import allocating_under, damaged


@pytest.mark.parametrize(
    "rest", [b"", b"\x01", *(struct.pack("<i", n) + b"abc" for n in (-1, -20, 4, 2**31 - 1))]
)
def test_a_frame_with_an_impossible_length_is_refused(rest):
    with pytest.raises(GameError, match="side-channel data is damaged"):
        list(read_frames(STATS.bytes_le + rest))


@pytest.mark.parametrize(("key_length", "aggregation"), [(-1, 0), (2**31 - 1, 0), (2, 0), (1, 4)])
def test_a_damaged_statistic_is_refused(key_length, aggregation):
    with pytest.raises(GameError, match="damaged statistic"):
        read_stat(struct.pack("<i1sfi", key_length, b"k", 1.0, aggregation))


def test_a_parameter_beyond_float32_is_named():
    with pytest.raises(ConfigError, match="mass is too large"):
        parameter_frames({"mass": Uniform(max_value=1e39)})


def test_damaged_bytes_give_statistics_or_our_error_and_allocate_little():
    payloads = [struct.pack("<i5sfi", 5, b"a/key", 1.5, aggregation) for aggregation in range(4)]
    whole = b"".join(frame(STATS, payload) for payload in payloads) + frame(ENGINE, b"other")
    read = 0
    with allocating_under(1 << 20):
        for data in damaged(whole, 5000):
            with suppress(GameError):
                frames = list(read_frames(data))
                assert b"".join(frame(*each) for each in frames) == data
                for stat in (read_stat(payload) for channel, payload in frames if channel == STATS):
                    assert stat.aggregation in list(Aggregation) and len(stat.key) < len(data)
                read += 1
    assert 200 < read < 4000
