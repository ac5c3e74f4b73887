import logging
from pathlib import Path

import numpy as np
import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.lineups import random_actions
from sparring.cli.main import main
from sparring.config.starcraft import StarCraftSettings
from sparring.engines.starcraft import games as g
from sparring.engines.starcraft.agents import Flat, FocusThenMove, SelectThenMove
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.errors import ConfigError, ExportError
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions

SETTINGS = StarCraftSettings(screen=[12, 8], layers=["player_relative"])
UNIT = 2 * 12 + 9  # x 9, y 2


class Scripted:
    """Games of given lengths that pay 1, 2, 4, ... The screen shows the step's number."""

    def __init__(self, lengths, ending=TRUNCATED, units=True, can_move=True):
        self.count, self.lengths, self.ending = len(lengths), np.array(lengths), ending
        self.units, self.can_move = units, can_move
        self.age, self.heard = np.zeros(self.count, int), [[] for _ in lengths]

    def restart(self, games):
        self.age[games] = 0
        return self.frames(games)

    def step(self, games, commands):
        assert (self.age[games] < self.lengths[games]).all(), "a game that has ended was stepped"
        for game, command in zip(games, np.stack(commands, axis=1).tolist(), strict=True):
            self.heard[game].append(command)
        self.age[games] += 1
        return self.frames(games)

    def frames(self, games):
        age, available = self.age[games], np.ones((len(games), g.FUNCTIONS), bool)
        available[:, [g.MOVE, g.ATTACK]] = self.can_move
        return g.Frames(
            np.broadcast_to(age[:, None, None, None], (len(games), 1, 8, 12)).astype(np.int16),
            np.tile((np.arange(96) == UNIT) & self.units, (len(games), 1)),
            available,
            (2**age // 2).astype(np.float32),
            np.where(age == self.lengths[games], self.ending, DECIDING).astype(np.int8),
        )


def play(env, exchanges):
    """Each (behavior, game)'s rows as (step shown, reward, ending), under random choices."""
    rows, report, rng = {}, env.reset(), np.random.default_rng(0)
    for _ in range(exchanges):
        actions = {}
        for name, steps in report.steps.items():
            assert len(steps)
            shown = steps.observations[0][:, 0, 0, 0]
            for game, *row in zip(steps.agent, shown, steps.reward, steps.ending, strict=True):
                rows.setdefault((name, game), []).append(tuple(row))
            if len(masks := steps.masks[steps.ending == DECIDING]):
                actions[name] = random_actions(env.behaviors[name], rng, [], masks)
        report = env.step(actions)
    return rows


@pytest.mark.parametrize("ending", [TRUNCATED, TERMINATED])
@pytest.mark.parametrize("lengths", [[3], [4, 3, 1]])
def test_an_episode_may_end_between_select_and_move(lengths, ending):
    games = Scripted(lengths, ending)

    rows, game = play(SelectThenMove(games, SETTINGS), 12), lengths.index(3)

    assert rows["Master", game][:6] == [(0, 0, DECIDING), (2, 1 + 2, DECIDING), (3, 4, ending)] * 2
    assert rows["Sub", game][:4] == [(1, 1, DECIDING), (3, 2 + 4, ending)] * 2
    assert [command[0] for command in games.heard[game][:6]] == [g.SELECT_POINT, g.MOVE, g.SELECT_POINT] * 2


def test_each_behavior_is_paid_the_two_game_steps_after_its_action():
    games = Scripted([4])

    rows = play(SelectThenMove(games, SETTINGS), 5)

    assert rows["Master", 0] == [
        (0, 0, DECIDING),
        (2, 1 + 2, DECIDING),
        (4, 4 + 8, TRUNCATED),
        (0, 0, DECIDING),
    ]
    assert rows["Sub", 0] == [(1, 1, DECIDING), (3, 2 + 4, DECIDING), (4, 8, TRUNCATED)]
    assert games.heard[0][0] == [g.SELECT_POINT, g.REPLACE, 9, 2]


@pytest.mark.parametrize(
    ("lacking", "functions"), [("units", [g.NO_OP, g.MOVE]), ("can_move", [g.SELECT_POINT, g.NO_OP])]
)
def test_with_nothing_to_choose_from_the_game_gets_a_no_op(lacking, functions):
    games = Scripted([9], **{lacking: False})

    play(SelectThenMove(games, SETTINGS), 4)

    assert [command[0] for command in games.heard[0]] == functions * 2


@pytest.mark.parametrize("can_move", [True, False])
def test_the_flat_agent_calls_only_available_functions_with_points_on_the_screen(can_move):
    games = Scripted([3, 5], can_move=can_move)

    rows = play(Flat(games, SETTINGS), 300)

    function, _, x, y = np.array(games.heard[0]).T
    assert set(function) == set(range(g.FUNCTIONS if can_move else g.MOVE))
    assert (x.max(), y.max()) == (11, 7)
    assert set(zip(x[function == g.SELECT_POINT], y[function == g.SELECT_POINT], strict=True)) == {(9, 2)}
    assert (
        rows["Flat", 0][:8] == [(0, 0, DECIDING), (1, 1, DECIDING), (2, 2, DECIDING), (3, 4, TRUNCATED)] * 2
    )


def small(max_steps, starcraft=None, memory=None, **behaviors):
    defaults = {
        "max_steps": max_steps,
        "checkpoint_interval": max_steps // 2,
        "hyperparameters": {"batch_size": 64, "buffer_size": 128, "num_epoch": 1},
        "network_settings": {
            "hidden_units": 8,
            "convolutions": [{"channels": 4, "size": 3}],
            "memory": memory,
        },
    }
    game = {"starcraft": {"screen": [12, 8], "step_mul": 64, **(starcraft or {})}}
    return {"env_settings": game, "default_settings": defaults, "behaviors": behaviors}


def train(folder, run_id, settings, env="builtin:CollectMineralShards", **options):
    return sparring.train(env, settings, run_id=run_id, results_dir=folder, seed=1, verbose=False, **options)


def weights(run, behavior):
    policy = read_checkpoint(run.folder / behavior / "checkpoint.pt").policy
    return torch.cat([tensor.flatten() for tensor in policy.values()])


@pytest.mark.parametrize(("frozen", "learning"), [("Sub", "Master"), ("Master", "Sub")])
def test_a_frozen_behavior_keeps_its_weights_and_the_run_ends_with_the_other(tmp_path, frozen, learning):
    first = train(tmp_path, "first", small(200), "builtin:MoveToBeacon")
    start = {name: {"init_path": str(first.folder / name / "checkpoint.pt")} for name in (frozen, learning)}
    settings = small(400, **start)
    settings["behaviors"][frozen] |= {"frozen": True, "max_steps": 10**9}

    second = train(tmp_path, "second", settings)

    assert 400 < second.steps[learning] <= 416
    assert torch.equal(weights(second, frozen), weights(first, frozen))
    assert not torch.equal(weights(second, learning), weights(first, learning))
    scores = sparring.evaluate(second.folder, "builtin:CollectMineralShards", settings, episodes=16)
    assert scores["Master"].mean_length == scores["Sub"].mean_length == 15
    settings["default_settings"]["max_steps"] = 600
    resumed = train(tmp_path, "second", settings, resume=True)
    assert resumed.steps[learning] > 600
    assert torch.equal(weights(resumed, frozen), weights(first, frozen))


def test_freezing_needs_weights(tmp_path):
    with pytest.raises(ConfigError, match=r"'Sub': it is frozen, but has no weights to load\. Set init_path"):
        train(tmp_path, "run", small(200, Sub={"frozen": True}))


def test_the_missing_export_is_said_once_and_is_no_warning(tmp_path, caplog):
    memory = {"sequence_length": 4, "memory_size": 8}
    with caplog.at_level(logging.INFO, "sparring"):
        run = train(tmp_path, "run", small(400, {"agent": "flat"}, memory), "builtin:DefeatRoaches")

    assert [record.levelname for record in caplog.records if "ONNX" in record.getMessage()] == ["INFO"]
    assert not run.models
    with pytest.raises(ExportError, match="feature layers"):
        sparring.export_onnx(run.folder)


@pytest.mark.long
@pytest.mark.parametrize(
    ("example", "target"), [("starcraft-beacon.yaml", 25), ("starcraft-shards.yaml", 60)]
)
def test_the_examples_reach_their_scores(tmp_path, example, target):
    config = Path(__file__).parents[3] / "examples" / example

    run = train(tmp_path, "run", config, env=None)

    assert sparring.evaluate(run.folder, None, config, seed=2)["Master"].mean_reward >= target


def test_with_attacks_on_enemies_the_flat_agent_can_aim_only_at_them():
    settings = StarCraftSettings(agent="flat", attacks="enemies", screen=24)
    for name, has_enemies in ("DefeatRoaches", True), ("MoveToBeacon", False):
        games = SimulatedGames(name, settings, 2, np.random.default_rng(0))
        env = Flat(games, settings)
        steps = env.reset().steps["Flat"]
        enemies = steps.observations[0][:, 1].reshape(2, -1) == g.ENEMY

        assert (steps.masks[:, -24 * 24 :] == enemies).all() and enemies.any() == has_enemies
        assert steps.masks[:, g.ATTACK].tolist() == [has_enemies] * 2


def test_an_attack_goes_to_the_pixel_of_its_own_branch():
    settings = SETTINGS.model_copy(update={"agent": "flat", "attacks": "enemies"})
    env = Flat(games := Scripted([9]), settings)
    env.reset()

    for function in g.ATTACK, g.MOVE:
        env.step({"Flat": Actions(None, np.array([[function, 0, 0, 13, 27]]))})

    assert [command[2:] for command in games.heard[0]] == [[3, 2], [1, 1]]


def test_with_a_focus_the_sub_sees_only_the_goal_and_the_nearest_marine_is_selected():
    settings = StarCraftSettings(screen=24, layers=["player_relative", "selected"], focus=0.5)
    env = FocusThenMove(
        SimulatedGames("CollectMineralShards", settings, 8, np.random.default_rng(0)), settings
    )
    master = env.reset().steps["Master"]
    sides, goals = master.observations[0][:, 0].reshape(8, -1), master.masks.argmax(axis=1)

    sub = env.step({"Master": Actions(None, goals[:, None])}).steps["Sub"]

    assert (master.masks == (sides == g.NEUTRAL)).all()
    seen, selected = sub.observations[0].reshape(8, 2, -1).transpose(1, 0, 2)
    assert ((seen == g.NEUTRAL) == (np.arange(24 * 24) == goals[:, None])).all()
    y, x = np.divmod(np.arange(24 * 24), 24)
    distances = np.hypot(y - y[goals, None], x - x[goals, None])
    nearest = np.where(sides == g.OWN, distances, np.inf).argmin(axis=1)
    assert selected[np.arange(8), nearest].all()


def test_without_a_config_the_flat_agent_plays_and_eval_takes_the_runs_settings(tmp_path):
    game = "builtin:MoveToBeacon"

    assert main(["train", "--env", game, "--max-steps=20", f"--results-dir={tmp_path}"]) == 0
    partial = train(tmp_path, "partial", {"default_settings": {"max_steps": 20}}, env=game)

    assert list(sparring.evaluate(tmp_path / "ppo", game, episodes=1)) == ["Flat"]
    assert sorted(partial.steps) == ["Master", "Sub"]
