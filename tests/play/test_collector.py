import tracemalloc

import numpy as np
import pytest
import torch

from sparring.steps import DECIDING, GAME_SHIFT, TERMINATED, TRUNCATED
from tests.lives import HYBRID, RandomLives, make_learner, random_steps

MEMORY = {"memory": {"memory_size": 8, "sequence_length": 4}}
A, B = 10, 20


def tell(collector, agents, endings=None, rewards=None):
    return collector.act(random_steps(HYBRID, np.random.default_rng(len(agents)), agents, endings, rewards))


def test_a_batch_with_only_one_ending_gets_no_actions_and_leaves_the_other_agent_alone():
    learner, collector = make_learner(HYBRID, network=MEMORY)
    tell(collector, [A, B])
    tell(collector, [A, B], rewards=[1, 2])

    actions, episodes = tell(collector, [A], [TERMINATED], [4])
    tell(collector, [A, B], rewards=[0, 8])

    assert actions is None
    assert (episodes.returns.tolist(), episodes.lengths.tolist()) == ([5], [2])
    rows = collector.drain()
    assert rows.successor.tolist() == [2, 3, 4, 6, -1, -1, -1]
    assert rows.age.tolist() == [0, 0, 1, 1, 2, 0, 2]
    before = [torch.from_numpy(column[3:4]) for column in (*rows.observations, rows.masks, rows.memory)]
    _, carried = learner.policy(before[:2], *before[2:])
    np.testing.assert_allclose(rows.memory[6], carried[0].detach(), atol=1e-6)
    assert not rows.memory[5].any()


def test_a_reward_on_a_first_decision_goes_to_no_action_and_no_episode():
    learner, collector = make_learner(HYBRID, reward_signals={"extrinsic": {"gamma": 0.0}})
    tell(collector, [A], rewards=[100])

    _, first = tell(collector, [A, A], [TERMINATED, DECIDING], [1, 200])
    _, second = tell(collector, [A], [TRUNCATED], [2])

    assert (first.returns.tolist(), second.returns.tolist()) == ([1], [2])
    rows = collector.drain()
    np.testing.assert_allclose(
        learner.estimate_advantages(rows).returns[rows.transitions(), 0], [1, 2], rtol=1e-6
    )


def test_100000_passing_agents_leave_nothing_behind_and_only_those_that_acted_count():
    _, collector = make_learner(HYBRID, network=MEMORY)
    episodes, sizes = 0, []
    tracemalloc.start()
    for first in range(0, 100_000, 1000):
        agents = list(range(first, first + 1000))
        tell(collector, agents[:500])
        _, ended = tell(collector, agents, [TERMINATED] * 1000)
        assert set(ended.lengths) == {1}
        episodes += len(ended.lengths)
        assert len(collector.drain()) == 1000
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()

    assert episodes == 50_000
    assert sizes[-1] < 1.1 * sizes[10]


@pytest.mark.parametrize("seed", range(5))
def test_tables_and_episodes_hold_exactly_what_happened_to_each_agent(seed):
    game, (_, collector) = RandomLives(HYBRID, seed), make_learner(HYBRID)
    links, episodes = [], {}
    for exchange in range(1, 801):  # One table is long enough to outgrow its first capacity.
        steps = game.next_steps()
        actions, ended = collector.act(steps)
        assert (0 if actions is None else len(actions.discrete)) == (steps.ending == DECIDING).sum()
        if ended is not None:
            episodes |= dict(zip(ended.births, zip(ended.lengths, ended.returns, strict=True), strict=True))
        if exchange in (1, 2, 30, 700, 800):
            counted, rows = collector.table.transitions, collector.drain()
            assert counted == len(rows.transitions())
            tags = rows.observations[0][:, 0]
            links += [(tags[row], tags[rows.successor[row]], rows.age[row]) for row in rows.transitions()]

    expected = []
    for birth, life in enumerate(game.lives):
        tags = [record.observations[0][0, 0] for record in life.records]
        expected += [(tags[age], tags[age + 1], age) for age in range(len(tags) - 1)]
        if life.ended:
            earned = sum(float(record.reward[0]) for record in life.records[1:])
            assert episodes.pop(birth) == (len(tags) - 1, pytest.approx(earned))
    assert sorted(links) == sorted(expected)
    assert not episodes


def test_an_open_row_keeps_its_action_in_the_next_table():
    _, collector = make_learner(HYBRID)
    tell(collector, [A, B])
    actions, _ = tell(collector, [B])
    first = collector.drain()
    tell(collector, [B])

    second = collector.drain()

    assert second.successor.tolist() == [-1, 2, -1]
    np.testing.assert_array_equal(second.log_prob[1], first.log_prob[2])
    np.testing.assert_array_equal(second.discrete[1], actions.discrete[0])
    np.testing.assert_allclose(np.clip(second.continuous[1] / 3, -1, 1), actions.continuous[0], rtol=1e-6)


def test_the_agents_of_a_restarted_game_begin_anew_and_the_others_go_on():
    _, collector = make_learner(HYBRID, network=MEMORY)
    agents = [A, 1 << GAME_SHIFT | A]
    tell(collector, agents)

    collector.forget(1)
    tell(collector, agents)

    rows = collector.drain()
    assert rows.successor.tolist() == [2, -1, -1, -1]
    assert rows.memory[2].any() and not rows.memory[3].any()
