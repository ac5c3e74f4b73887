import numpy as np
import pytest

from sparring.play.collector import Collector, ScriptedActor
from sparring.play.player import DRAW, INTERRUPTED, LEFT_EARLY, LOSS, WIN, Played, Player
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, GAME_SHIFT, TERMINATED, TRUNCATED, Actions, Report, Steps

SPEC = BehaviorSpec((Sensor("agent", (1,)),), continuous=2)


def batch(agents, *, ending=DECIDING, reward=0, team=0, group=0, group_reward=0):
    """Each agent sees its own id."""

    def column(values, dtype):
        return np.broadcast_to(np.array(values, dtype), len(agents)).copy()

    return Steps(
        agent=column(agents, np.int64),
        observations=[column(agents, np.float32)[:, None]],
        reward=column(reward, np.float32),
        ending=column(ending, np.int8),
        masks=np.ones((len(agents), 0), bool),
        team=column(team, np.int32),
        group=column(group, np.int64),
        group_reward=column(group_reward, np.float32),
    )


class Scripts(dict):
    """A collector for each behavior and team, whose actions are what the agent saw and the team."""

    def __call__(self, name, team):
        def script(observations, masks):
            signed = np.column_stack([observations[0], np.full(len(masks), -1 if team is None else team)])
            return Actions(signed, np.zeros((len(masks), 0), np.int64))

        return self.setdefault((name, team), Collector(SPEC, ScriptedActor(script), 0, record=False))


def living(scripts):
    return {key: collector.roster.living for key, collector in scripts.items()}


def test_each_team_is_played_by_its_own_actor_and_the_actions_keep_the_order_of_the_rows():
    player = Player(Scripts(), by_team=lambda name: name == "Split")
    steps = batch([5, 6, 7, 8], team=[1, 0, 1, 0], ending=[DECIDING, DECIDING, TERMINATED, DECIDING])

    actions, played = player.answer(Report({"Split": steps, "Whole": steps}))

    assert actions["Split"].continuous.tolist() == [[5, 1], [6, 0], [8, 0]]
    assert actions["Whole"].continuous.tolist() == [[5, -1], [6, -1], [8, -1]]
    assert [each[:3] for each in played] == [("Split", 1, 1), ("Split", 0, 2), ("Whole", None, 3)]


@pytest.mark.parametrize(
    ("last", "result"),
    [
        ({"reward": 3}, WIN),
        ({}, DRAW),
        ({"reward": 1, "group_reward": -2}, LOSS),
        ({"reward": 3, "ending": TRUNCATED}, INTERRUPTED),
    ],
)
def test_a_match_is_decided_by_the_last_reward_of_those_who_see_it_out(last, result):
    player = Player(Scripts(), by_team=lambda _: True)
    player.answer(Report({"A": batch([1, 2], group=9)}))

    _, (early,) = player.answer(
        Report({"A": batch([1, 2], group=9, ending=[TERMINATED, DECIDING], reward=-5)})
    )
    actions, (final,) = player.answer(Report({"A": batch([2], group=9, **{"ending": TERMINATED} | last)}))

    both = Played.join([early, final])
    assert both.results.tolist() == [LEFT_EARLY, result] and not actions
    assert (both.decisions, both.episodes.lengths.tolist()) == (1, [1, 2])


def test_restarts_reach_every_behavior_and_team_but_a_drop_only_its_own_behavior():
    scripts, elsewhere = Scripts(), 1 << GAME_SHIFT
    player = Player(scripts, by_team=lambda name: name == "A")
    player.answer(Report({"A": batch([1, 2, elsewhere], team=[0, 1, 1]), "B": batch([1, 2, elsewhere])}))

    player.answer(Report({}, restarted=(1,), dropped={"A": [2], "Unknown": [1]}))

    assert living(scripts) == {("A", 0): 1, ("A", 1): 0, ("B", None): 2}


def test_a_reset_reaches_collectors_that_have_not_played_since_the_state_was_loaded():
    scripts = Scripts()
    before, after = Player(scripts), Player(scripts)
    before.answer(Report({"A": batch([1, 2])}))

    after.load_state_dict(before.state_dict())
    after.reset()

    assert living(scripts) == {("A", None): 0}
