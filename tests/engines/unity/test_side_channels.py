import io
import struct
import sys
from contextlib import suppress
from types import SimpleNamespace
from uuid import UUID

import pytest

import sparring
from sparring.config.parameters import UniformSampler
from sparring.engines.unity.engine import UnityEngine
from sparring.engines.unity.side_channels import (
    ENGINE,
    STATS,
    UserChannels,
    frame,
    parameter_frames,
    read_frames,
    read_stat,
)
from sparring.errors import ConfigError, GameError
from sparring.processes import pickle_for_child
from sparring.steps import Aggregation
from tests.damage import allocating_under, damaged
from tests.fake_unity.client import free_ports, playing
from tests.fake_unity.scenes import Balance
from tests.fake_unity.wire import side_message
from tests.tiny_games import quick_settings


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
        parameter_frames({"mass": UniformSampler(max_value=1e39)})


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


class Answering:
    uuid = UUID(int=9)

    def __init__(self):
        self.heard, self.waiting = [], [b"hello"]

    def receive(self, payload):
        self.heard.append(payload)
        self.waiting.append(payload.upper())

    def outgoing(self):
        waiting, self.waiting = self.waiting, []
        return waiting


class MLAgentsBase:
    """Has what Sparring uses of `mlagents_envs.side_channel.SideChannel`."""

    def __init__(self, channel_id):
        self.channel_id, self.message_queue = channel_id, []


class AnsweringLikeMLAgents(MLAgentsBase):
    def __init__(self):
        super().__init__(UUID(int=9))
        self.heard = []
        self.message_queue.append(bytearray(b"hello"))

    def on_message_received(self, message):
        self.heard.append(payload := message.read())
        self.message_queue.append(bytearray(payload.upper()))


@pytest.mark.parametrize("kind", [Answering, AnsweringLikeMLAgents])
def test_a_channel_given_to_train_talks_with_the_game(kind, tmp_path, monkeypatch):
    library = SimpleNamespace(SideChannel=MLAgentsBase, IncomingMessage=io.BytesIO)
    monkeypatch.setitem(sys.modules, "mlagents_envs.side_channel.side_channel", library)
    monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port := free_ports())
    channel = kind()

    class Talking(Balance):
        words = side_message(UUID(int=9), b"ping")

        def step(self, actions):
            words, self.words = self.words, b""
            return super().step(actions)._replace(side_channel=words)

    with playing(port, Talking()) as game:
        settings = quick_settings(60, copies=1)
        sparring.train(None, settings, side_channels=[channel], results_dir=tmp_path, verbose=False)

    assert channel.heard == [b"ping"]
    assert [bytes.fromhex(payload) for _, payload in game.other_messages] == [b"hello", b"PING"]


@pytest.mark.parametrize(
    ("game", "channels", "message"),
    [
        ("builtin:Basic", [Answering()], "are for Unity games, and builtin:Basic is a built-in game"),
        (None, Answering(), "Give a list"),
        (None, [Answering], "is no side channel"),
        (None, [Answering(), Answering()], "Two of the side_channels"),
    ],
)
def test_wrong_side_channels_are_refused_before_the_run_begins(game, channels, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        sparring.train(game, side_channels=channels, results_dir=tmp_path, verbose=False)

    assert not list(tmp_path.iterdir())


def test_side_channels_are_not_copied_to_a_worker_where_nobody_would_hear_them():
    with pytest.raises(ConfigError, match=r"^side_channels live in this process"):
        pickle_for_child(UnityEngine("game", [Answering()]), "The game", "")


def test_a_channel_that_fails_is_named():
    channel = Answering()
    channel.waiting = ["text"]

    with pytest.raises(GameError, match=r"side channel 0+-.*9 failed in sending bytes: TypeError"):
        UserChannels([channel]).take_frames()
