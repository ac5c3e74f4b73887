import numpy as np
import pytest

from sparring.experience.groups import GroupTracker, is_over
from sparring.steps import DECIDING, TERMINATED, TRUNCATED
from tests.lives import HYBRID, RandomLives, collect, make_learner, random_steps


def exchange(collector, *records):
    """Each record is an agent of group 1, its ending and its reward."""
    steps = random_steps(HYBRID, np.random.default_rng(0), *zip(*records, strict=True))
    steps.group[:] = 1
    collector.act(steps)


def lineup_of(table, groups, row):
    members = groups.members[groups.lineup[row]]
    return sorted(members[members >= 0].tolist())


def test_a_decision_sees_each_living_groupmate_at_its_latest_row():
    _, collector = make_learner(HYBRID)
    table = collect(collector, RandomLives(HYBRID, 0, agents=9, groups=2), 80)

    groups = GroupTracker().groups(table)

    checked = 0
    for row in table.transitions():
        now = table.exchange[row]
        if table.exchange[table.successor[row]] > now:
            latest = {table.agent[other]: other for other in np.flatnonzero(table.exchange <= now)}
            together = (
                table.group == table.group[row] if table.group[row] else table.agent == table.agent[row]
            )
            present = {*latest.values(), *np.flatnonzero(table.exchange == now)}
            living = [other for other in present if together[other] and not table.ending[other]]
            assert lineup_of(table, groups, row) == sorted(living)
            checked += len(living) > 1
    assert checked > 100


@pytest.mark.parametrize("cut", [False, True])
def test_a_slow_member_is_paid_all_that_the_others_earned_meanwhile_even_across_tables(cut):
    (_, collector), tracker = make_learner(HYBRID), GroupTracker()
    exchange(collector, (0, DECIDING, 64), (1, DECIDING, 32))  # No action has earned these.
    exchange(collector, (1, DECIDING, 1))
    if cut:
        tracker.groups(collector.drain())
    exchange(collector, (1, DECIDING, 2))
    exchange(collector, (0, DECIDING, 4), (1, DECIDING, 8))
    table = collector.drain()

    assert tracker.groups(table).score[0] == 1 + 2 + 4 + 8


@pytest.mark.parametrize(("last", "over"), [(TERMINATED, True), (TRUNCATED, False)])
def test_a_group_is_over_only_when_its_last_member_truly_ends(last, over):
    _, collector = make_learner(HYBRID)
    exchange(collector, (0, DECIDING, 0), (1, DECIDING, 0))
    exchange(collector, (0, TERMINATED, 0), (1, DECIDING, 0))
    exchange(collector, (1, last, 0))
    table = collector.drain()

    groups = GroupTracker().groups(table)

    assert is_over(table, groups).tolist() == [False, False, False, False, over]
    assert groups.outcome.tolist() == [3, 3, -1, 4, -1]


@pytest.mark.parametrize("new_ids", [False, True])
def test_members_from_before_a_reset_are_not_in_the_group_after_it(new_ids):
    _, collector = make_learner(HYBRID)
    for _ in range(2):
        exchange(collector, (0, DECIDING, 0), (1, DECIDING, 0))
    collector.forget(None)
    for ending in (DECIDING, TERMINATED):
        exchange(collector, (2 * new_ids, ending, 0), (1 + 2 * new_ids, ending, 0))
    table = collector.drain()

    groups = GroupTracker().groups(table)

    assert groups.members.shape[1] == 2 and is_over(table, groups).tolist() == [False] * 6 + [True] * 2
