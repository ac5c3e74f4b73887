import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv

import sparring
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import load_models
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.engines.builtin.engine import open_builtin
from sparring.engines.catalog import as_engine, open_env
from sparring.tools import scores as scoring
from tests.reference_data import reference
from tests.tiny_games import Patience, quick_settings


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    return sparring.train("builtin:Basic", results_dir=tmp_path_factory.mktemp("runs"), seed=1, verbose=False)


def score_in(env, models, episodes):
    (card,) = scoring.Scorer(env, episodes, Lineup(models)).play().values()
    return card.score()


def evaluated(capsys, model, *flags):
    assert main(["eval", str(model), "--json", "--seed", "3", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_basic_is_solved_with_its_default_settings_and_json_is_all_that_is_printed(basic, capsys):
    for model in (basic.folder, basic.models["Basic"]):
        scores = evaluated(capsys, model, "--env", "builtin:Basic", "--episodes", "25")

        assert list(scores) == ["Basic"] and scores["Basic"]["episodes"] == 25
        assert scores["Basic"]["mean_reward"] > 0.9


def test_a_lone_model_is_matched_by_shape_whatever_its_name(basic, capsys, tmp_path):
    renamed = shutil.copy(basic.models["Basic"], tmp_path / "final (2).ONNX")

    assert (
        evaluated(capsys, renamed, "--env", "builtin:Basic", "--deterministic")["Basic"]["mean_length"] == 7
    )
    assert main(["eval", str(renamed), "--env", "builtin:3DBall"]) == 1
    assert "The model takes: sensors 'Basic' [20]" in capsys.readouterr().err


def test_unitys_own_model_balances_the_ball(capsys):
    scores = evaluated(
        capsys, reference("unity/models/3DBall.onnx"), "--env", "builtin:3DBall", "--episodes", "24"
    )
    assert scores["3DBall"]["mean_reward"] > 90


class Lottery(Patience):
    """Half of the episodes last one step and earn 0, the others `length` steps and earn 1."""

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.won = self.np_random.random() < 0.5
        self.left = self.length if self.won else 1
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        info = {"is_success": self.won, "left": self.left} | ({"prize": {"size": 7}} if self.won else {})
        return np.ones(1, np.float32), float(self.won and not self.left), not self.left, False, info


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return sparring.train(Patience, quick_settings(1), results_dir=folder, verbose=False).folder


def test_short_episodes_do_not_bias_the_mean(untrained):
    """The first 200 episodes to end would nearly all be losses."""
    copies = {"env_settings": {"num_envs": 200}}

    scores = sparring.evaluate(untrained, lambda: Lottery(50), copies, episodes=200, seed=0)

    assert scores["Lottery"].episodes == 200
    assert scores["Lottery"].mean_reward == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("game", [lambda: Lottery(50), lambda: SyncVectorEnv([lambda: Lottery(50)] * 8)])
def test_final_info_is_averaged_over_just_the_scored_episodes(untrained, game):
    """Many more losses end while the last wins are awaited."""
    (score,) = sparring.evaluate(
        untrained, game, {"env_settings": {"num_envs": 1}}, episodes=20, seed=0
    ).values()

    assert 0 < score.mean_reward < 1
    assert score.info == {"is_success": pytest.approx(score.mean_reward), "left": 0, "prize/size": 7}


def test_the_command_shows_final_info_in_words_and_as_json(untrained, capsys, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Lottery-v0", EnvSpec("Lottery-v0", lambda: Lottery(9)))
    flags = "--env=gym:Lottery-v0", "--num-envs=8", "--episodes=20"

    score = evaluated(capsys, untrained, *flags)["Lottery-v0"]

    assert score["info"]["is_success"] == pytest.approx(score["mean_reward"])
    assert main(["eval", str(untrained), "--seed=3", *flags]) == 0
    assert f"mean is_success {score['mean_reward']:.3f}" in capsys.readouterr().out


def test_an_episode_that_never_ends_is_an_error_and_not_a_hang(untrained, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_EPISODE_STEPS", 100)
    with pytest.raises(sparring.SparringError, match="has not ended after 100 decisions"):
        sparring.evaluate(untrained, lambda: Lottery(10**9), seed=0)


def test_the_interval_covers_the_truth_although_short_episodes_end_first(untrained):
    models = load_models(untrained, deterministic=False, seed=0)
    settings = load_settings({"env_settings": {"env_path": "gym:Lottery", "num_envs": 20}})

    games = (open_env(settings, seed, None, as_engine(lambda: Lottery(8))) for seed in range(100))
    intervals = [score_in(game, models, 30).interval for game in games]

    assert sum(low <= 0.5 <= high for low, high in intervals) >= 90
    assert max(high - low for low, high in intervals) < 0.4


def test_groupmates_that_end_together_are_one_sample_and_their_group_reward_counts(tmp_path):
    run = sparring.train(
        "builtin:Drawbridge", quick_settings(1, copies=1), results_dir=tmp_path, verbose=False
    )
    models = load_models(run.folder, deterministic=False, seed=0)

    scores = [score_in(open_builtin("Drawbridge", seed=seed), models, 120) for seed in range(40)]

    truth = np.mean([score.mean_reward + score.mean_group_reward for score in scores])
    assert truth > 0.05 and sum(score.interval[0] <= truth <= score.interval[1] for score in scores) >= 36


@pytest.fixture(scope="module")
def novice(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    run = sparring.train("builtin:Basic", quick_settings(1), results_dir=folder, seed=0, verbose=False)
    return run.folder


def test_later_models_are_measured_against_the_first(basic, novice, capsys):
    models = [basic.folder, novice, basic.models["Basic"]]
    command = ["eval", *map(str, models), "--env=builtin:Basic", "--seed=3"]

    assert main([*command, "--json"]) == 0
    first, worse, same = json.loads(capsys.readouterr().out)["models"]
    gap = worse["scores"]["Basic"]["mean_reward"] - first["scores"]["Basic"]["mean_reward"]
    assert (first["model"], first["difference"]) == (str(basic.folder), {})
    assert worse["difference"]["Basic"]["mean"] == pytest.approx(gap)
    assert worse["difference"]["Basic"]["interval"][0] < gap < worse["difference"]["Basic"]["interval"][1] < 0
    assert same["difference"]["Basic"]["interval"][0] <= 0 <= same["difference"]["Basic"]["interval"][1]

    assert main([*command, "--min-reward=0.8"]) == 3
    output, error = capsys.readouterr()
    assert ": worse\n" in output and ": no clear difference\n" in output
    assert error.count("below --min-reward") == 1 and f"'Basic' of {novice}" in error


@pytest.mark.parametrize(
    ("minimums", "status"),
    [
        (["0.9"], 0),
        (["0.93"], 0),
        (["-1"], 0),
        (["0.95"], 3),
        (["0", "Basic=1"], 3),
        (["1", "Basic=0"], 0),
        (["Base=0"], 2),
    ],
)
def test_a_reward_below_the_least_has_an_exit_status_of_its_own(basic, capsys, minimums, status):
    flags = [word for minimum in minimums for word in ("--min-reward", minimum)]
    command = ["eval", str(basic.folder), "--env=builtin:Basic", "--deterministic", "--json"]

    assert main([*command, *flags]) == status
    assert json.loads(capsys.readouterr().out)["Basic"]["mean_reward"] == pytest.approx(0.93)


def test_a_pass_that_may_be_luck_is_pointed_out(novice, capsys):
    least = evaluated(capsys, novice, "--env=builtin:Basic")["Basic"]["mean_reward"] - 0.01

    assert main(["eval", str(novice), "--env=builtin:Basic", "--seed=3", f"--min-reward={least}"]) == 0
    assert "maybe by luck" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flag", ["--min-reward=nan", "--min-reward=Basic=", "--param=3", "--param=mass=heavy"]
)
def test_a_flag_without_its_number_is_refused(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["eval", "model.onnx", flag])
    assert "expected" in capsys.readouterr().err


def test_a_parameter_on_the_command_line_replaces_the_configs(untrained, capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Lottery-v0", EnvSpec("Lottery-v0", lambda: Lottery(2)))
    (config := tmp_path / "c.yaml").write_text(
        "environment_parameters: {length: {curriculum: [{name: only, value: 5}]}}", encoding="utf-8"
    )

    for flags, length in ([], 5), (["--param", "length=9"], 9):
        score = evaluated(capsys, untrained, "--env=gym:Lottery-v0", f"--config={config}", *flags)[
            "Lottery-v0"
        ]
        assert score["mean_length"] == pytest.approx(1 + (length - 1) * score["mean_reward"])
