import itertools

import numpy as np
import pytest

from sparring.checkpoints.checkpoint import load_replay, save_replay
from sparring.errors import CheckpointError, ConfigError
from sparring.experience.replay import Replay
from sparring.spec import BehaviorSpec, Sensor
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner

CAMERA = BehaviorSpec((Sensor("camera", (3, 84, 84), "uint8"),), continuous=4, branches=(5,))


def empty(capacity, spec=HYBRID):
    replay = Replay(spec, 0, capacity)
    replay.reserve()
    return replay


def filled(capacity, exchanges, each=7, death=0.12):
    """A replay, and what followed each record in the game. A record is known by its first observation."""
    replay, game = empty(capacity), RandomLives(HYBRID, 0, death=death)
    _, collector = make_learner(HYBRID)
    for _ in range(exchanges // each):
        replay.add(collect(collector, game, each))
    lives = ([record.observations[0][0, 0] for record in life.records] for life in game.lives)
    return replay, {one: other for life in lives for one, other in itertools.pairwise(life)}


def links(replay):
    rows = replay.rows.transitions()
    names = replay.rows.observations[0][:, 0]
    return dict(zip(names[rows], names[replay.rows.successor[rows]], strict=True))


@pytest.mark.parametrize("each", [1, 7])
def test_a_replay_with_room_holds_every_transition_once(each):
    replay, followed = filled(1000, 70, each)

    assert links(replay) == followed and len(followed) > 200


@pytest.mark.parametrize(("capacity", "each"), [(50, 1), (50, 7), (10, 35)])
def test_an_overflowing_replay_keeps_only_true_links(capacity, each):
    replay, followed = filled(capacity, 280, each)

    assert len(replay) == capacity and links(replay) and links(replay).items() <= followed.items()


def test_past_overflow_every_window_is_consecutive_steps_of_one_episode():
    replay, followed = filled(1000, 1400, death=0.01)

    chains = replay.follow(replay.sample(200, 64, np.random.default_rng(0)), 65)

    assert replay.added > 4000 and (chains >= 0).all(axis=1).any() and (chains < 0).any()
    for chain in chains:
        names = replay.rows.observations[0][chain[chain >= 0], 0]
        assert len(names) > 1 and all(followed[one] == other for one, other in itertools.pairwise(names))


def test_transitions_are_drawn_evenly():
    replay, _ = filled(100, 70)

    rows, counts = np.unique(replay.sample(40_000, 1, np.random.default_rng(0)), return_counts=True)

    assert rows.tolist() == replay.rows.transitions().tolist()
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.2)


def test_half_a_million_camera_frames_take_under_12_gb():
    assert Replay(CAMERA, 256, 500_000).bytes_when_full() < 12e9
    small = empty(100, CAMERA)
    assert small.bytes_when_full() == sum(column.nbytes for column in small.rows.columns().values())


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ConfigError, match=r"1,000,000,000 steps takes 21,2\d\d\.\d\d GB.*Lower buffer_size"):
        empty(10**9, CAMERA)


@pytest.mark.parametrize("capacity", [40, 100, 300])
def test_a_saved_replay_loads_into_any_capacity_with_its_newest_links(tmp_path, capacity):
    replay, _ = filled(100, 140)
    save_replay(replay, tmp_path / "replay.pt")

    load_replay(loaded := empty(capacity), tmp_path / "replay.pt")

    assert links(loaded) and links(loaded).items() <= links(replay).items()
    assert len(loaded) == min(capacity, 100) and (capacity < 100 or links(loaded) == links(replay))
    assert loaded.rows.exchange.max() == replay.rows.exchange.max()


def test_a_damaged_or_foreign_replay_file_is_refused_with_the_remedy(tmp_path):
    path = tmp_path / "replay.pt"
    save_replay(filled(100, 14)[0], path)

    with pytest.raises(CheckpointError, match=r"does not fit.*Move the file away"):
        load_replay(empty(100, EVERYTHING), path)
    cut = tmp_path / "cut.pt"
    cut.write_bytes(path.read_bytes()[:500])
    with pytest.raises(CheckpointError, match="Move the file away"):
        load_replay(empty(100), cut)
