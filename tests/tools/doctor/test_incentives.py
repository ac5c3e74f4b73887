"""When giving up beats playing."""

import pytest

ARENA = "gym:tests.broken_games:Arena-v0"


@pytest.fixture
def dying_pays(doctor):
    def run(env, seed=1, **kwargs):
        config = {"env_settings": {"num_envs": 8, "env_kwargs": kwargs}, "default_settings": {}}
        return "dying-pays" in doctor(env, config=config, seed=seed).codes("fault")

    return run


@pytest.mark.parametrize(
    "arena",
    [
        {},
        {"prize": 1},
        {"prize": 1, "controls": "stick"},
        {"controls": "wheel"},
        {"prize": 5, "cost": 0.5, "fine": 2},
    ],
    ids=str,
)
def test_a_cheap_way_out_of_a_costly_life_is_a_fault(dying_pays, arena):
    assert dying_pays(ARENA, **arena)


@pytest.mark.parametrize(
    "arena", [{"prize": 1, "walls": True}, {"prize": 1, "fine": 1}, {"prize": 1, "cost": 0.001}], ids=str
)
def test_a_step_cost_is_no_fault_with_walls_a_fine_or_a_prize_that_outweighs_it(dying_pays, arena):
    assert not dying_pays(ARENA, **arena)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("game", ["MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1"])
def test_a_game_whose_goal_is_to_end_early_has_no_such_fault(dying_pays, game, seed):
    assert not dying_pays(f"gym:{game}", seed)
