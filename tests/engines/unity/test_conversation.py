"""Decoding and encoding, against the fake game's independent encoder."""

import contextlib
import struct

import numpy as np
import pytest

from sparring.engines.unity.conversation import Conversation
from sparring.engines.unity.messages import Envelope, split_key
from sparring.errors import GameError
from sparring.steps import DECIDING, GAME_SHIFT, TERMINATED, TRUNCATED
from tests.fake_unity import wire
from tests.fake_unity.client import CARRY_ON
from tests.fake_unity.wire import Record, compressed, floats, message, png_file, put

KEY = "Cat?team=0"
PIXELS = np.random.default_rng(0).integers(256, size=(6, 4, 5), dtype=np.uint8)
PNG = png_file(PIXELS[:3])


def hello(protocol="1.5.0", package="3.0.0"):
    return CARRY_ON + put(2, put(2, message({2: protocol, 7: package})))


def connected(package="3.0.0", order="auto", game=0):
    conversation = Conversation(game, seed=0, num_areas=1, float_image_order=order)
    conversation.receive(hello(package=package))
    conversation.receive(CARRY_ON)
    return conversation


def request(records, key=KEY, continuous=1, branches=()):
    records = records if isinstance(records, bytes) else wire.record_list(records)
    brain = message({7: key, 9: message({1: continuous, 2: len(branches), 3: branches})})
    return CARRY_ON + put(2, put(1, put(2, put(1, key) + put(2, records))) + put(2, put(5, brain)))


def see(observation, **settings):
    """The one sensor of one agent, decoded."""
    (batch,) = connected(**settings).receive(request([Record(0, observation)])).batches
    assert batch.steps.observations[0].shape[1:] == batch.spec.sensors[0].shape
    return batch.steps.observations[0][0]


@pytest.mark.parametrize("seed", range(5))
def test_random_records_come_out_in_order_with_every_field(seed):
    rng, conversation = np.random.default_rng(seed), connected(game=3)
    for _ in range(30):
        count, density = rng.integers(1, 9), rng.choice([0, 0.5, 1], 7)  # A field: never, at times, always.
        ids, rewards, groups, shared = rng.integers(1, 2**31, (4, count)) * (
            rng.random((4, count)) < density[:4, None]
        )
        done, interrupted, masked = rng.random((3, count)) < density[4:, None]
        forbidden = (rng.random((count, 5)) < 0.4) & masked[:, None]
        vectors, entities = rng.random((count, 3), np.float32), rng.random((count, 2, 4), np.float32)
        observations = [
            floats(v) + floats([], "none") + floats(e) for v, e in zip(vectors, entities, strict=True)
        ]
        masks = [tuple(row) if sent else () for row, sent in zip(forbidden.tolist(), masked, strict=True)]
        records = map(Record, ids, observations, rewards, done, interrupted, masks, groups.tolist(), shared)

        steps = conversation.receive(request(records, branches=(3, 2))).batches[0].steps

        assert steps.agent.tolist() == [3 << GAME_SHIFT | agent for agent in ids.tolist()]
        assert steps.group.tolist() == [group and 3 << GAME_SHIFT | group for group in groups.tolist()]
        np.testing.assert_array_equal(steps.reward, np.float32(rewards), strict=True)
        np.testing.assert_array_equal(steps.group_reward, np.float32(shared), strict=True)
        endings = np.select([~done, interrupted], [DECIDING, TRUNCATED], TERMINATED).astype(np.int8)
        np.testing.assert_array_equal(steps.ending, endings, strict=True)
        np.testing.assert_array_equal(steps.masks, ~forbidden | done[:, None], strict=True)
        for ours, sent in zip(steps.observations, (vectors, vectors[:, :0], entities), strict=True):
            np.testing.assert_array_equal(ours, sent, strict=True)
            assert ours.flags.writeable and ours.flags.c_contiguous


def test_teams_that_share_an_id_get_different_agents_and_groups():
    conversation, record = connected(game=1), Record(-5, floats([1]), group=1)

    both = [
        conversation.receive(request([record], f"Cat?team={team}")).batches[0].steps for team in (-1, 65535)
    ]

    assert [steps.team[0] for steps in both] == [-1, 65535]
    assert both[0].agent != both[1].agent and both[0].group != both[1].group
    assert {int(steps.agent[0]) >> GAME_SHIFT for steps in both} == {1}


def test_unpacked_repeated_fields_are_accepted():
    values = b"".join(b"\x0d" + struct.pack("<f", value) for value in (1.5, 0, -2))
    observation = put(13, put(1, 3) + put(4, values) + put(6, 1))
    mask = b"\x58\x00\x58\x01"

    steps = connected().receive(request(put(1, mask + observation) * 2, branches=(2,))).batches[0].steps

    assert steps.observations[0].tolist() == [[1.5, 0, -2]] * 2
    assert steps.masks.tolist() == [[True, False]] * 2


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("My Behavior", ("My Behavior", 0)),
        ("a?team=1?team=2", ("a?team=1", 2)),
        ("what?#now&?team=-3", ("what?#now&", -3)),
        ("a?team=red", ("a?team=red", 0)),
    ],
)
def test_a_key_splits_at_its_last_team_number(key, expected):
    assert split_key(key) == expected


@pytest.mark.parametrize(
    ("package", "order", "shape", "properties", "axes"),
    [
        ("1.0.8", "auto", (4, 5, 6), (), (1, 2, 0)),
        ("2.3.0-exp.3", "auto", (4, 5, 6), (2, 2, 1), (1, 2, 0)),
        ("3.0.0-exp.1", "auto", (6, 4, 5), (1, 2, 2), (1, 2, 0)),
        ("3.0.0", "auto", (6, 4, 5), (0, 0, 0), (1, 2, 0)),
        ("4.0.0", "auto", (6, 4, 5), (1, 2, 2), (1, 2, 0)),
        ("4.0.1", "auto", (6, 4, 5), (1, 2, 2), (0, 1, 2)),
        ("4.0.0", "chw", (6, 4, 5), (1, 2, 2), (0, 1, 2)),
        ("4.1.0", "hwc", (6, 4, 5), (1, 2, 2), (1, 2, 0)),
    ],
)
def test_float_images_of_every_package_become_channels_first(package, order, shape, properties, axes):
    sent = floats(PIXELS.transpose(axes), shape=shape, properties=properties)

    np.testing.assert_array_equal(see(sent, package=package, order=order), np.float32(PIXELS), strict=True)


def test_an_old_package_declares_a_png_channels_last():
    seen = see(compressed(PNG, (4, 5, 3), properties=()), package="1.0.8")

    np.testing.assert_array_equal(seen, PIXELS[:3], strict=True)


@pytest.mark.parametrize(
    ("files", "mapping", "planes"),
    [
        (1, (), [[0, 1, 2]]),
        (1, (), [[0], [1]]),
        (2, (), [[0], [1], [2], [3]]),
        (2, (0, 0, 0, 1, 1, 1), [[0, 1, 2], [3, 4, 5]]),
        (2, (2, 1, -1, 0, -1, -1), [[3], [1], [0]]),
    ],
)
def test_png_planes_are_averaged_into_their_channels(files, mapping, planes):
    data = b"".join(png_file(PIXELS[3 * file : 3 * file + 3]) for file in range(files))

    seen = see(compressed(data, (len(planes), 4, 5), mapping=mapping))

    np.testing.assert_array_equal(seen, [PIXELS[rows].mean(axis=0).round() for rows in planes])


def test_a_stack_that_lacks_early_planes_is_padded_in_front():
    data = png_file(0 * PIXELS[:3]) + PNG + png_file(PIXELS[3:])

    seen = see(compressed(data, (8, 4, 5), mapping=(0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1)))

    np.testing.assert_array_equal(seen, np.concatenate([0 * PIXELS[:4], PIXELS[:4]]))


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (floats(np.zeros((1, 2, 3, 4)), "eye"), "Only vectors"),
        (floats(np.zeros((2, 3)), "eye", properties=(1, 1)), "Only vectors"),
        (floats([1], "eye", shape=(-1,)), "Give it from 1"),
        (floats([1, 2], "eye", shape=(3,)), r"2 values for shape \[3\]"),
        (compressed(PNG, (3, 50_000, 50_000), "eye"), "Give it from 1"),
        (compressed(PNG, (60,), "eye"), "Only images"),
        (compressed(PNG, (3, 5, 4), "eye"), "5 x 4, not the declared 4 x 5"),
        (compressed(PNG, (4, 4, 5), "eye"), "1 PNG files"),
        (compressed(PNG * 2, (3, 4, 5), "eye"), "2 PNG files"),
        (compressed(b"", (3, 4, 5), "eye"), "0 PNG files"),
        (compressed(PNG, (3, 4, 5), "eye", mapping=(0, 1, 7)), "channel mapping"),
        (compressed(b"GIF89a", (3, 4, 5), "eye"), "not a PNG"),
        (compressed(PNG[:-20], (3, 4, 5), "eye"), "cut short"),
        (compressed(PNG[:41] + bytes(20) + PNG[61:], (3, 4, 5), "eye"), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_sensor_is_named_with_its_behavior(observation, cause):
    with pytest.raises(GameError, match=f"'Cat'.*'eye'.*{cause}"):
        see(observation)


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (
            floats(np.zeros((3, 5, 4)), "eye"),
            r"'eye' of agent 7 changed shape from \[3, 4, 5\] to \[3, 5, 4\]",
        ),
        (compressed(PNG, (3, 4, 5), "eye"), "'eye' of agent 7 sent a PNG"),
        (floats(PIXELS[:3], "eye") + floats([1], "ear"), r"agent 7 has sensors \['eye', 'ear'\]"),
    ],
    ids=["shape", "compression", "count"],
)
def test_a_sensor_that_changes_is_named(later, cause):
    conversation, first = connected(), Record(0, floats(PIXELS[:3], "eye"))
    conversation.receive(request([first]))

    with pytest.raises(GameError, match=f"'Cat'.*{cause}.*same sensors"):
        conversation.receive(request([first, Record(7, later)]))


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"\xff\xff", "cannot be parsed"),
        (b"", "status 0"),
        (hello(), "second game"),
        (request(b"\x0a\x7f"), "cannot be parsed"),
        (request([Record(0, b"")]), "observes nothing"),
        (request([Record(0, floats([1]))], continuous=0), "0 continuous actions"),
        (request([Record(0, floats([1]))], branches=(2, 0)), "no empty branch"),
        (request([Record(0, floats([1]), forbidden=(True,))], branches=(2,)), "mask of 1 actions"),
        (
            CARRY_ON + put(2, put(1, put(2, put(1, KEY) + put(2, put(1, floats([1])))))),
            "without their action spec",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_is_explained(sent, cause):
    with pytest.raises(GameError, match=cause):
        connected().receive(sent)


def test_damaged_messages_raise_only_our_error():
    rng, refused = np.random.default_rng(0), 0
    record = Record(
        1, floats([1, 2]) + compressed(PNG, (3, 4, 5), mapping=(0, 1, 2)), forbidden=(True, False)
    )
    whole = np.frombuffer(request([record, record], branches=(2,)), np.uint8)
    for _ in range(2000):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=2)] = rng.integers(rng.choice([16, 256]), size=2)
        refused += 1
        with contextlib.suppress(GameError):
            connected().receive(damaged.tobytes())
            refused -= 1
    assert 0 < refused < 2000


@pytest.mark.parametrize("protocol", ["0.15.0", "2.0.0", "API-14"])
def test_another_major_protocol_version_is_refused(protocol):
    conversation = Conversation(0, seed=0, num_areas=1, float_image_order="auto")

    with pytest.raises(GameError, match=f"protocol '{protocol}'.*1.5.0.*Build the game"):
        conversation.receive(hello(protocol))


@pytest.mark.parametrize(
    ("size", "branches"), [(2, ()), (0, (3,)), (39, (128, 2)), (1, (129, 1400)), (5000, ()), (0, (2,) * 200)]
)
def test_actions_are_the_bytes_that_protobuf_would_write(size, branches):
    rng, conversation = np.random.default_rng(0), connected()
    (batch,) = conversation.receive(request([Record(0, floats([1]))], KEY, size, branches)).batches
    continuous = rng.uniform(-1, 1, (7, size)).astype(np.float32)
    discrete = rng.integers(branches or 1, size=(7, len(branches)))
    discrete[0] = np.array(branches) - 1

    reply = conversation.step([batch.encoder.encode(continuous, discrete)])

    rows = [
        {"continuous": c, "discrete": d} for c, d in zip(continuous.tolist(), discrete.tolist(), strict=True)
    ]
    expected = Envelope(header={"status": 200})
    for row in rows:
        expected.to_game.orders.actions[KEY].actions.add(**row)
    assert reply == expected.SerializeToString()
