import numpy as np
import pytest

import sparring
from sparring.config.starcraft import UNIT_LAYERS, StarCraftSettings
from sparring.engines.starcraft import games as g
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.engines.starcraft.units import BEACON, MARINE, ROACH, SHARD, add
from sparring.errors import ConfigError
from sparring.steps import DECIDING, TERMINATED, TRUNCATED

ONLY = np.array([0])


def simulation(name, count=1, **settings):
    games = SimulatedGames(name, StarCraftSettings(**settings), count, np.random.default_rng(0))
    games.restart(np.arange(count))
    return games


def staged(name, *units, **settings):
    """A game that holds just these (kind, x, y)."""
    games = simulation(name, **settings)
    games.boards["units"] = 0
    for kind, x, y in units:
        add(games.boards[0], games.units[0], kind, float(x), float(y))
    return games


def step(games, function=g.NO_OP, x=0, y=0, mode=g.REPLACE):
    return games.step(ONLY, g.Commands(*np.array([[function], [mode], [x], [y]])))


def layer(frames, name):
    return frames.screen[0, UNIT_LAYERS.index(name)]


def test_a_unit_is_drawn_and_sent_where_the_projection_says_on_a_screen_that_is_not_square():
    games = staged("MoveToBeacon", (MARINE, 24.2, 33.9), (BEACON, 41, 23), screen=[48, 24])

    frames = step(games, g.SELECT_POINT, x=6, y=3)  # (24.2 - 21) * 2 and 37 - 33.9

    assert frames.screen.shape == (1, 8, 24, 48)
    assert np.argwhere(layer(frames, "selected")).tolist() == [[3, 6]]
    assert np.flatnonzero(frames.own).tolist() == [3 * 48 + 6]
    assert frames.screen[0, :7, 3, 6].tolist() == [1, 1, 48, 1, 45, 255, 1]
    assert frames.screen[0, :, 14, 40].tolist() == [16, 3, 317, 0, 25, 255, 1, 16]
    assert layer(frames, "unit_density_aa")[10:].sum() / 16 / 2 == pytest.approx(np.pi * 1.875**2, rel=0.05)
    for _ in range(10):
        step(games, g.MOVE, x=20, y=5)
    assert games.units[0, 0][["x", "y"]].tolist() == (21 + 20.5 / 2, 37 - 5.5)


def test_an_order_outlives_the_selection_and_a_click_on_the_ground_keeps_it():
    games = staged(
        "CollectMineralShards", (MARINE, 23.5, 30.5), (MARINE, 30.5, 22.5), (SHARD, 42, 22), screen=24
    )

    assert not step(games).available[0, g.MOVE]
    assert step(games, g.SELECT_POINT, 2, 6).available[0, g.MOVE]
    step(games, g.MOVE, 20, 6)
    step(games, g.SELECT_POINT, 9, 14)
    step(games, g.SELECT_POINT, 0, 0)

    assert games.units["selected"][0, :2].tolist() == [0, 1]
    assert games.units["x"][0, :2].tolist() == pytest.approx([23.5 + 24 * 0.140625, 30.5])
    for mode, expected in [(g.TOGGLE, [0, 0]), (g.ALL_OF_TYPE, [1, 1]), (g.TOGGLE, [1, 0])]:
        step(games, g.SELECT_POINT, 9, 14, mode)
        assert games.units["selected"][0, :2].tolist() == expected


@pytest.mark.parametrize(
    ("name", "kind", "pickup_range", "reach"),
    [
        ("MoveToBeacon", BEACON, 1, 1.25),
        ("CollectMineralShards", SHARD, 1, 1),
        ("CollectMineralShards", SHARD, 1.5, 1.5),
    ],
)
def test_a_goal_scores_within_reach_and_is_replaced_when_it_was_the_last(name, kind, pickup_range, reach):
    near, far = (
        staged(name, (MARINE, 30, 30), (kind, 30 + reach + miss, 30), pickup_range=pickup_range)
        for miss in (-0.01, 0.01)
    )

    assert (step(near).reward[0], step(far).reward[0]) == (1, 0)
    assert near.boards["units"][0] == (2 if kind == BEACON else 21)


def test_things_appear_where_the_maps_put_them():
    beacon, shards, roaches = (
        simulation(name, 300).units for name in ("MoveToBeacon", "CollectMineralShards", "DefeatRoaches")
    )
    at = [units["x"] + 1j * units["y"] for units in (beacon, shards, roaches)]

    assert 4 < abs(at[0][:, 1] - (33 + 28j)).min() < 4.2
    assert 5 <= abs(at[0][:, 1] - at[0][:, 0]).min() < 5.3
    assert 2 <= abs(at[1][:, 2:22, None] - at[1][:, None, :2]).min() < 2.1
    assert roaches["kind"][0, :13].tolist() == [MARINE] * 9 + [ROACH] * 4
    assert roaches["selected"][:, :9].all()
    assert (at[2][0, :9] - at[2][0, 0]).imag == pytest.approx([0, 1, -1, 2, -2, 3, -3, 4, -4])
    assert abs(at[2][:, 0].real - at[2][:, 9].real).min() >= 10
    assert 0.4 < (at[2][:, 0].real < 33).mean() < 0.6


@pytest.mark.parametrize(("step_mul", "steps"), [(8, 240), (100, 20)])
def test_the_timer_truncates_after_two_minutes(step_mul, steps):
    games = simulation("MoveToBeacon", step_mul=step_mul)

    assert [step(games).ending[0] for _ in range(steps)] == [DECIDING] * (steps - 1) + [TRUNCATED]


def test_a_lone_marine_falls_to_three_hits_and_that_is_a_true_ending():
    games = staged("DefeatRoaches", (MARINE, 30, 30), (ROACH, 34, 30), step_mul=1)
    health = []
    while (frames := step(games)).ending[0] == DECIDING:
        health.append(games.units["health"][0, :2].tolist())

    marine, roach = np.array(health).T
    assert sorted(set(marine)) == [13, 29, 45]
    assert len(health) == pytest.approx(2.67 + 2 * 32.5, abs=4)
    assert -np.diff(roach).min() == pytest.approx(6 - 1, abs=0.02)
    assert (frames.ending[0], frames.reward[0]) == (TERMINATED, -1)


def test_a_move_ignores_enemies_and_an_attack_on_one_passes_over_a_nearer():
    damage = {}
    for function in (g.MOVE, g.ATTACK):
        games = staged(
            "DefeatRoaches", (MARINE, 30.5, 30.5), (ROACH, 33.5, 30.5), (ROACH, 30.5, 25.5), screen=24
        )
        games.units["selected"][0, 0] = 1
        step(games, function, 9, 11)
        damage[function] = (145 - games.units["health"][0, 1:3]).round().tolist()

    assert damage == {g.MOVE: [0, 0], g.ATTACK: [0, 5]}


def test_the_last_roach_brings_five_marines_and_four_roaches():
    games = staged("DefeatRoaches", (MARINE, 30, 30), (ROACH, 35.5, 30), step_mul=2)
    games.units["health"][0, :2] = 20, 1

    assert step(games).reward[0] == 10
    units = games.units[0, : games.boards["units"][0]]
    assert units["health"].tolist() == [20] + [45] * 5 + [145] * 4
    assert units["selected"].tolist() == [1] * 6 + [0] * 4


@pytest.mark.parametrize(
    ("name", "agent", "scripted", "random"),
    [("MoveToBeacon", "flat", 26.4, 3), ("CollectMineralShards", "flat", 92, 35)],
)
def test_the_baselines_score_as_an_independent_simulation_of_the_rules_did(name, agent, scripted, random):
    def score(which):
        settings = {"env_settings": {"starcraft": {"agent": agent}}}
        return sparring.evaluate(which, f"builtin:{name}", settings, episodes=16, seed=0)["Flat"].mean_reward

    assert score("baseline:scripted") == pytest.approx(scripted, rel=0.1)
    assert score("baseline:random") < random


@pytest.mark.parametrize(
    ("env", "starcraft", "message"),
    [
        ("builtin:MoveToBeacon", {"layers": ["unit_typ"]}, "Did you mean 'unit_type'"),
        ("builtin:MoveToBeacon", {"layers": ["creep", "creep"]}, "listed twice"),
        ("builtin:MoveToBeacon", {"layers": ["creep"]}, "needs the layers player_relative and selected"),
        ("builtin:MoveToBeacon", {"screen": 5000}, "screen"),
        ("builtin:Basic", {}, "only for a StarCraft II game"),
        ("builtin:Basic", None, "has no baseline"),
    ],
)
def test_bad_settings_are_explained(env, starcraft, message):
    with pytest.raises(ConfigError, match=message):
        sparring.evaluate("baseline:scripted", env, {"env_settings": {"starcraft": starcraft}})
