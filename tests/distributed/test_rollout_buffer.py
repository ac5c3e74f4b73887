import numpy as np
import pytest

from sparring.distributed.driver import RolloutBuffer
from sparring.experience.table import Table
from sparring.steps import GAME_SHIFT
from tests.lives import HYBRID, RandomLives, make_learner


def by_row(table, values):
    """The transitions' values, under a key that does not depend on a row's place."""
    return {table.observations[0][row, 0]: values[row] for row in table.transitions()}


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
@pytest.mark.parametrize("seed", range(3))
def test_rollouts_of_any_size_give_the_returns_of_tables_that_were_never_cut(trainer, seed):
    def fresh():
        return make_learner(
            HYBRID, trainer_type=trainer, network={"memory": {"sequence_length": 4, "memory_size": 8}}
        )

    # Each worker's game is played twice: sent in pieces, and kept whole for a learner of its own.
    rng, joined, buffer = (
        np.random.default_rng(seed),
        fresh()[0],
        RolloutBuffer(Table(HYBRID, 8), games_each=2),
    )
    pieces = [(RandomLives(HYBRID, seed + 10 * worker, groups=2), fresh()[1]) for worker in range(3)]
    wholes = [(RandomLives(HYBRID, seed + 10 * worker, groups=2), *fresh()) for worker in range(3)]
    for learner in (joined, *(learner for _, learner, _ in wholes)) if trainer == "poca" else ():
        learner.critic.most_members.fill_(8)
    for _ in range(3):
        for worker in rng.integers(3, size=20).tolist() + [0, 1, 2]:  # noqa: RUF005
            (game, collector), (twin, _, whole) = pieces[worker], wholes[worker]
            for _ in range(rng.integers(1, 4)):
                collector.act(game.next_steps())
                whole.act(twin.next_steps())
            buffer.add(worker, collector.drain())

        expected = {}
        for _, learner, whole in wholes:
            found = learner.estimate_advantages(table := whole.drain())
            expected |= by_row(table, found.returns[:, 0])
        assert buffer.table.transitions == len(expected)
        found = joined.estimate_advantages(table := buffer.drain())
        assert by_row(table, found.returns[:, 0]) == pytest.approx(expected, abs=1e-4)
        assert set((table.agent >> GAME_SHIFT).tolist()) == {0, 2, 4}


def test_a_lost_workers_open_rows_are_not_carried_on():
    buffer, game, (_, collector) = (
        RolloutBuffer(Table(HYBRID, 0), 1),
        RandomLives(HYBRID, 0),
        make_learner(HYBRID),
    )
    for _ in range(10):
        collector.act(game.next_steps())
    buffer.add(0, collector.drain())
    assert len(buffer.drain().open_rows()) > 0

    buffer.forget(0)

    assert len(buffer.drain().open_rows()) == buffer.table.rows == 0
