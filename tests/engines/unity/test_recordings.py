"""Traffic recorded between Unity's C# package and mlagents_envs, against what mlagents_envs decoded."""

import gzip
import json
from collections import defaultdict

import numpy as np
import pytest

from sparring.config.parameters import ConstantSampler, UniformSampler
from sparring.config.settings import EngineSettings
from sparring.engines.unity import side_channels
from sparring.engines.unity.conversation import GOODBYE, Conversation
from sparring.engines.unity.messages import Envelope
from sparring.steps import DECIDING, TRUNCATED
from tests.reference_data import reference

every_scene = pytest.mark.parametrize("scene", ["vector", "hybrid", "teams", "visual"])


def replay(scene):
    """Each exchange: the conversation, what it heard, the recorded reply, and the expected values."""
    data, messages = reference(f"wire/{scene}.bin").read_bytes(), []
    while data:
        end = 5 + int.from_bytes(data[1:5], "little")
        messages.append(data[5:end])
        data = data[end:]
    expected = json.loads(gzip.decompress(reference(f"wire/{scene}.expected.json.gz").read_bytes()))
    seed = Envelope.FromString(messages[1]).to_game.welcome.seed
    conversation = Conversation(0, seed=seed, num_areas=1, float_image_order="auto")
    for request, reply, exchange in zip(messages[::2], messages[1::2], expected["exchanges"], strict=True):
        yield conversation, conversation.receive(request), Envelope.FromString(reply), exchange


def assert_rows_equal(spec, steps, expected):
    assert (steps.agent & 0xFFFFFFFF).tolist() == expected["agent_id"]
    assert (steps.group & 0xFFFFFFFF).tolist() == expected["group_id"]
    np.testing.assert_array_equal(steps.reward, np.float32(expected["reward"]))
    np.testing.assert_array_equal(steps.group_reward, np.float32(expected["group_reward"]))
    for sensor, ours, theirs in zip(spec.sensors, steps.observations, expected["obs"], strict=True):
        theirs = np.float32(theirs).reshape(-1, *sensor.shape)
        assert (ours.dtype, ours.shape) == (sensor.dtype, theirs.shape)
        if sensor.name == "rgb_raw":  # mlagents_envs leaves these floats in the wrong order.
            theirs = theirs.reshape(-1, 20, 24, 3).transpose(0, 3, 1, 2)
        if sensor.dtype == "uint8":  # An average of three bytes is at most a third from a whole number.
            np.testing.assert_allclose(ours, theirs * 255, atol=0.34)
        else:
            np.testing.assert_array_equal(ours, theirs)


@every_scene
def test_records_decode_to_the_expected_values(scene):
    rows = 0
    for _, heard, _, exchange in replay(scene):
        expected = exchange.get("steps", {})
        busy = {key for key, kinds in expected.items() if any(kind["agent_id"] for kind in kinds.values())}
        assert {batch.key for batch in heard.batches} == busy
        for key, behavior, spec, steps, _ in heard.batches:
            decisions, endings = steps.take(steps.ending == DECIDING), steps.take(steps.ending != DECIDING)
            assert_rows_equal(spec, decisions, expected[key]["decision"])
            assert_rows_equal(spec, endings, expected[key]["terminal"])
            assert (endings.ending == TRUNCATED).tolist() == expected[key]["terminal"]["interrupted"]
            assert {f"{behavior}?team={team}" for team in steps.team} == {key}
            if forbidden := expected[key]["decision"]["action_mask"]:
                np.testing.assert_array_equal(decisions.masks, ~np.hstack(forbidden).astype(bool))
            assert endings.masks.all()
            rows += len(steps)
    assert rows > 100


@every_scene
def test_specs_appear_when_and_as_expected(scene):
    specs = {}
    for _, heard, _, exchange in replay(scene):
        specs |= {batch.key: batch.spec for batch in heard.batches}
        assert specs.keys() == exchange.get("behavior_specs", {}).keys()
    for key, spec in specs.items():
        expected = exchange["behavior_specs"][key]
        assert (spec.continuous, list(spec.branches)) == (
            expected["continuous_size"],
            expected["discrete_branches"],
        )
        assert [(sensor.name, list(sensor.shape), sensor.goal) for sensor in spec.sensors] == [
            (sensor["name"], sensor["shape"], sensor["observation_type"] == 1)
            for sensor in expected["observations"]
        ]


def test_the_float_image_shows_the_same_picture_as_the_png():
    for _, heard, _, _ in replay("visual"):
        for batch in heard.batches:
            seen = dict(
                zip((sensor.name for sensor in batch.spec.sensors), batch.steps.observations, strict=True)
            )
            newest_frame = seen["StackingSensor_size2_rgb_png"][:, 3:]
            np.testing.assert_allclose(seen["rgb_raw"] * 255, newest_frame, atol=0.01)
    assert newest_frame.std() > 1


@every_scene
def test_our_replies_parse_equal_to_the_recorded_ones(scene):
    for conversation, heard, recorded, exchange in replay(scene):
        if exchange["reply"] == "step":
            actions = {key: list(map(np.array, sent.values())) for key, sent in exchange["actions"].items()}
            deciding = [batch for batch in heard.batches if (batch.steps.ending == DECIDING).any()]
            ours = conversation.step(batch.encoder.encode(*actions[batch.key]) for batch in deciding)
        else:
            ours = heard.reply or (conversation.reset() if exchange["reply"] == "reset" else GOODBYE)
        # We differ by choice in our name and in the deprecated field. Side channels have their own test.
        if exchange["reply"] == "init":
            recorded.to_game.welcome.package_version = "sparring"
        elif exchange["reply"] != "close":
            recorded.to_game.orders.side_channel = b""
            for action_list in recorded.to_game.orders.actions.values():
                for action in action_list.actions:
                    action.ClearField("legacy")
        assert Envelope.FromString(ours) == recorded, exchange["index"]


def test_statistics_decode_to_the_expected_values():
    kinds = set()
    for _, heard, _, exchange in replay("visual"):
        stats = defaultdict(list)
        for _, payload in side_channels.read_frames(heard.side_channel):
            key, value, aggregation, *_ = side_channels.read_stat(payload)
            stats[key].append((value, aggregation.name))
            kinds.add(aggregation)
        expected = exchange["stats"].items()
        assert stats == {key: [(np.float32(value), kind) for value, kind in rows] for key, rows in expected}
    assert len(kinds) == 4


def test_engine_settings_and_parameters_are_the_recorded_bytes():
    recorded = list(replay("visual"))[1][2].to_game.orders.side_channel
    parameters = {
        "stride": ConstantSampler(value=2),
        "prize": UniformSampler(min_value=0.5, max_value=1.5, seed=7),
    }

    ours = side_channels.engine_frames(EngineSettings()) + side_channels.parameter_frames(parameters)

    assert recorded.startswith(ours)  # What follows is telemetry, which we never send.
