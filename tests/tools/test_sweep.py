import json
import math
import signal
import sys
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import yaml

import sparring
from sparring import run as training
from sparring.cli.main import main
from sparring.config.behavior import BehaviorSettings
from sparring.config.load import load_settings
from sparring.config.registry import ALGORITHMS
from sparring.engines.catalog import as_engine
from sparring.errors import ConfigError, GameError, SparringError
from sparring.spec import BehaviorSpec, Sensor
from sparring.tools.sweep.plan import Range, default_space, with_values
from sparring.tools.sweep.trial import STAGES, train_and_score
from tests.shaped_game import ShapedGame, Side

pytest.importorskip("optuna")
from sparring.tools.sweep import session
from sparring.tools.sweep import trial as trial_module

RATE = "hyperparameters.learning_rate"
SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))
SMALL = {
    "max_steps": 200,
    "hyperparameters": {"batch_size": 32, "buffer_size": 64, "learning_rate": 1e-6},
    "network_settings": {"hidden_units": 8},
}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Run the command in a fresh folder. Returns its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, space=f"{RATE}: {{low: 1e-6, high: 1e-1, log: true}}", config=None, env="builtin:Basic"):
        Path("config.yaml").write_text(yaml.safe_dump(config or {"default_settings": SMALL}))
        if space is not None:
            Path("space.yaml").write_text(space)
            flags = "--space", "space.yaml", *flags
        game = ["--env", env] if env else []
        return main(["sweep", "config.yaml", "--seed", "1", *game, *flags])

    return run


@pytest.fixture
def formula(monkeypatch):
    """In place of training, a score that peaks at a learning rate of 0.001. A stage takes a second."""
    calls = SimpleNamespace(seeds=[], seconds=0, before=lambda rate: None)

    def trial(settings, engine, behavior, seed, report):
        rate = settings.default_settings.hyperparameters.learning_rate
        calls.seeds.append(seed)
        calls.before(rate)
        score = 10 - abs(math.log10(rate) + 3) + seed / 10_000
        for stage in range(1, STAGES + 1):
            calls.seconds += 1
            if stage < STAGES and report and not report(stage, score * stage / STAGES):
                return None
        return score

    monkeypatch.setattr(trial_module, "train_and_score", trial)
    for module in (session, trial_module):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: calls.seconds))
    return calls


def trials():
    return json.loads(Path("results/sweep/sweep.json").read_bytes())["trials"]


def found():
    return load_settings(Path("results/sweep/best.yaml"))


def test_it_finds_the_peak_prunes_the_rest_and_scores_on_every_seed(sweep, formula, capsys):
    assert sweep("--trials", "30", "--seeds", "3") == 0

    assert capsys.readouterr().out.strip() == str(Path("results/sweep/best.yaml"))
    assert 5e-4 < found().default_settings.hyperparameters.learning_rate < 2e-3
    assert trials()[0]["values"] == {} and trials()[0]["scores"] == pytest.approx([7.0001, 7.1001, 7.2001])
    pruned = [trial for trial in trials() if trial["state"] == "pruned"]
    assert len(pruned) > 5 and formula.seconds < 30 * 3 * STAGES * 0.8
    assert all(len(trial["scores"]) == 3 for trial in trials() if trial not in pruned)


def test_the_budget_counts_over_resumes(sweep, formula):
    assert sweep("--minutes", "1") == 0
    first = trials()
    assert formula.seconds == 60 and len(first) == 3

    assert sweep("--minutes", "1", "--resume") == 0 and trials() == first
    assert sweep("--minutes", "2", "--auto-resume") == 0
    assert trials()[:3] == first and len(trials()) > 3 and 120 <= formula.seconds < 130


def test_after_a_kill_it_goes_on_with_new_values_and_prunes_by_the_old_trials(sweep, formula, monkeypatch):
    def die(rate):
        if len(formula.seeds) == 8:
            monkeypatch.setattr(session._Sweep, "save", lambda sweep: None)
            raise SystemExit(9)

    save, formula.before = session._Sweep.save, die
    good = {"default_settings": {"trainer_type": "ppo", "hyperparameters": {"learning_rate": 1e-3}}}
    with pytest.raises(SystemExit):
        sweep(config=good)
    monkeypatch.setattr(session._Sweep, "save", save)
    before = trials()

    assert sweep("--resume", "--trials", "6", config=good) == 0

    assert trials()[: len(before)] == before and len(before) >= 3
    assert len({trial["values"].get(RATE) for trial in trials()}) == 6
    assert "pruned" in [trial["state"] for trial in trials()[len(before) :]]


def test_an_earlier_sweep_is_neither_overwritten_nor_mixed_with_another(sweep, formula, capsys):
    sweep("--trials", "2")
    before = trials()

    assert sweep() == 2 and "already holds" in capsys.readouterr().err
    assert sweep("--resume", "--seeds", "3") == 2 and "--seeds was 2 and is now 3" in capsys.readouterr().err
    assert sweep("--resume", env="builtin:Maze") == 2 and "env_path was" in capsys.readouterr().err
    assert trials() == before
    Path("results/sweep/sweep.json").write_text("{")
    assert sweep("--resume") == 1 and "damaged" in capsys.readouterr().err
    assert sweep("--force", "--trials", "1") == 0 and len(list(Path("results").glob("sweep.replaced-*"))) == 1


def test_values_that_fail_cost_a_trial_but_a_broken_game_ends_the_sweep(sweep, formula, capsys):
    def diverge(rate):
        if rate > 1e-3:
            raise SparringError("The weights became NaN.")

    def crash(rate):
        raise GameError("The player has gone.")

    formula.before = crash
    assert sweep() == 1 and "The player has gone" in capsys.readouterr().err
    formula.before = diverge
    assert sweep("--trials", "10") == 0  # With no trial to protect, it needs no --force.
    assert all((trial["state"] == "failed") == (trial["values"].get(RATE, 0) > 1e-3) for trial in trials())
    assert sweep("--run-id", "hopeless", space=f"{RATE}: [0.1, 0.2]") == 1
    assert "10 trials in a row have failed" in capsys.readouterr().err


def test_a_real_sweep_survives_ctrl_c_and_its_config_trains_better(sweep, monkeypatch):
    flags = "--seeds", "1", "--steps", "1500", "--trials", "2"

    def interrupt_the_second_trial(settings, callbacks, **options):
        if settings.checkpoint_settings.run_id.endswith("1-0"):
            callbacks = [*callbacks, lambda summary: signal.raise_signal(signal.SIGINT)]
        return training.run_training(settings, callbacks=callbacks, **options)

    with monkeypatch.context() as pressed:
        pressed.setattr(trial_module, "run_training", interrupt_the_second_trial)
        assert sweep(*flags, space=f"{RATE}: [0.02]") == 0 and len(trials()) == 1
    assert sweep(*flags, "--resume", space=f"{RATE}: [0.02]") == 0

    own, better = (trial["scores"][0] for trial in trials())
    assert better > own + 0.3
    expected = load_settings(Path("config.yaml"), {"env_settings": {"env_path": "builtin:Basic"}})
    assert found() == expected.with_each_behavior(lambda behavior: with_values(behavior, {RATE: 0.02}))
    assert main(["train", "results/sweep/best.yaml"]) == 0


def test_a_training_that_outlasts_the_budget_is_cut_short(sweep, capsys):
    assert sweep("--minutes", "0.005", "--steps", "1000000000") == 1

    assert "No trial has finished" in capsys.readouterr().err and trials() == []


@pytest.fixture
def trial(tmp_path):
    """Returns a trial's score, and the stages that it reported."""

    def run(game, behavior=None, stop_at=None, top=None, **own):
        start = {"checkpoint_settings": {"results_dir": str(tmp_path), "force": True}}
        settings = load_settings({"default_settings": SMALL | own, **start, **(top or {})})
        stages = []
        score = train_and_score(
            settings, as_engine(game), behavior, 1, lambda stage, _: stages.append(stage) or stage != stop_at
        )
        return score, stages

    return run


def test_a_trial_scores_the_named_behavior_with_its_group_and_stops_when_told(trial):
    def game():
        sides = Side("A", SPEC, last_reward=1), Side("B", SPEC, grouped=True, last_reward=2)
        return ShapedGame(*sides, length=2)

    assert trial(game(), "B", target_reward=0, judged_episodes=2) == (2, list(range(1, STAGES)))
    pruned = game()
    assert trial(pruned, "A", stop_at=4) == (None, [1, 2, 3, 4]) and pruned.exchanges < 25
    with pytest.raises(ConfigError, match="Choose one with --behavior"):
        trial(game())
    with pytest.raises(ConfigError, match=r"no 'C'.*\['A', 'B'\]"):
        trial(game(), "C")


def test_a_trial_is_scored_by_elo_under_self_play_and_fails_without_episodes(trial):
    match = ShapedGame(Side("A", SPEC, last_reward=1), Side("A", SPEC, team=1, last_reward=-1))

    assert 1201 < trial(match, self_play={"play_against_latest_model_ratio": 0})[0] < 1230
    with pytest.raises(SparringError, match="No episode ended"):
        trial(ShapedGame(Side("A", SPEC), length=1000))


def test_a_trial_that_stays_in_an_easy_lesson_is_scored_in_the_last(trial):
    class Wall(ShapedGame):
        def set_parameters(self, parameters):
            self.sides = (Side("A", SPEC, last_reward=10 - parameters["wall"].value),)

    easy = {"name": "easy", "value": 0, "completion_criteria": {"behavior": "A", "threshold": 99}}
    lessons = {"environment_parameters": {"wall": {"curriculum": [easy, {"name": "hard", "value": 7}]}}}

    assert trial(Wall(Side("A", SPEC)), top=lessons) == (3, [])


@pytest.mark.parametrize("trainer", ALGORITHMS.built_in)
def test_each_trainer_has_a_space_that_leaves_out_what_cannot_change(trainer):
    space = default_space(BehaviorSettings(trainer_type=trainer), keep_network=False)
    curious = BehaviorSettings(trainer_type=trainer, reward_signals={"curiosity": {}})

    assert isinstance(space[RATE], Range) and len(space) >= 7
    assert space.keys() - default_space(curious, keep_network=True).keys() == {
        "reward_signals.extrinsic.gamma",
        "network_settings.hidden_units",
        "network_settings.normalize",
    }


def with_algorithm(name):
    behavior = {"trainer_type": f"tests.health.user_classes:{name}", "network_settings": {"hidden_units": 8}}
    return {"default_settings": behavior}


def test_a_users_algorithm_is_swept_over_its_own_space(sweep):
    flags = "--seeds", "1", "--steps", "3000", "--trials", "2"

    assert sweep(*flags, space=None, config=with_algorithm("Searchable")) == 0

    own, searched = (trial["scores"][0] for trial in trials())
    assert searched > own + 0.3 and found().default_settings.hyperparameters.step_size == 0.02


@pytest.mark.parametrize(
    ("algorithm", "complaint"),
    [("Reinforce", "Give --space"), ("Misspelled", "Did you mean 'hyperparameters.step_size'")],
)
def test_an_algorithm_with_no_usable_space_is_swept_only_over_a_given_one(
    sweep, capsys, algorithm, complaint
):
    assert sweep(space=None, config=with_algorithm(algorithm)) == 2

    error = capsys.readouterr().err
    assert algorithm in error and complaint in error and not Path("results").exists()
    flags = "--seeds", "1", "--steps", "200", "--trials", "1"
    assert sweep(*flags, space="hyperparameters.step_size: [0.1]", config=with_algorithm(algorithm)) == 0


def test_a_sweep_stored_in_version_1_goes_on(sweep, formula):
    stored = Path(__file__).with_name("sweep_version_1.json").read_bytes()
    Path("results/sweep").mkdir(parents=True)
    Path("results/sweep/sweep.json").write_bytes(stored)
    config = {"default_settings": {"max_steps": 100, "reward_signals": {"extrinsic": {}, "curiosity": {}}}}

    assert (
        sweep("--resume", "--seeds", "1", "--steps", "100", "--trials", "3", space=None, config=config) == 0
    )

    assert trials()[:2] == json.loads(stored)["trials"] and len(trials()) == 3


def test_values_take_the_types_of_their_keys(sweep, formula):
    space = "time_horizon: {low: 8, high: 1e3, log: true}\nnetwork_settings.normalize: [true]\n"
    space += "hyperparameters.lambd: {low: 0, high: 1}\nhyperparameters.beta_schedule: [constant]"

    assert sweep("--trials", "2", space=space) == 0

    assert [type(value) for value in trials()[1]["values"].values()] == [int, bool, float, str]


@pytest.mark.parametrize(
    ("space", "complaint"),
    [
        ("network_settings.hiden_units: [8]", "Did you mean 'network_settings.hidden_units'"),
        ("max_steps: [5, 6]", "not a key of this behavior that can be searched"),
        (f"{RATE}: 0.1", "expected a list of choices"),
        (f"{RATE}: []", "expected a list of choices"),
        (f"{RATE}: [fast]", "expected a number"),
        (f"{RATE}: {{low: 1}}", "high: required"),
        (f"{RATE}: {{low: 0, high: 1, log: true}}", "above 0 with log"),
        ("hyperparameters.lambd: {low: 0.5, high: 2}", "1 or less"),
        ("network_settings.normalize: {low: 0, high: 1}", "give a list of choices"),
    ],
)
def test_a_faulty_space_is_refused_with_its_line_before_anything_is_written(sweep, capsys, space, complaint):
    assert sweep(space=space) == 2

    error = capsys.readouterr().err
    assert "space.yaml:1: " in error and complaint in error and not Path("results").exists()


def test_what_cannot_be_swept_is_refused(sweep, capsys, monkeypatch):
    assert sweep(env=None) == 2 and "Unity Editor" in capsys.readouterr().err
    assert sweep(config={"behaviors": {"A": {}, "B": {}}}) == 2 and "--behavior" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert sweep() == 2 and "sparring[sweep]" in capsys.readouterr().err


@pytest.mark.long
def test_ten_minutes_mend_poor_settings_for_the_ball(tmp_path):
    poor = Path(__file__).parents[2] / "examples/ball-poor.yaml"
    assert main(["sweep", str(poor), "--minutes", "10", "--seed", "1", "--results-dir", str(tmp_path)]) == 0

    def score(config, seed):
        run = sparring.train(None, config, run_id=f"{config.stem}-{seed}", results_dir=tmp_path, seed=seed)
        return sparring.evaluate(run.folder, "builtin:3DBall", seed=seed + 100)["3DBall"].mean_reward

    before = [score(poor, seed) for seed in (11, 12, 13)]
    after = [score(tmp_path / "sweep/best.yaml", seed) for seed in (11, 12, 13)]
    assert min(after) > max(before) and fmean(after) > 10 * fmean(before)


def test_a_trial_on_a_node_finds_the_configs_relative_paths(sweep, formula, tmp_path, monkeypatch):
    node, folders = tmp_path / "where-the-node-was-started", []
    node.mkdir()
    formula.before = lambda rate: folders.append(Path.cwd())

    def on_node(call):
        with chdir(node):
            return call()

    ray = SimpleNamespace(
        remote=lambda **_: lambda task: SimpleNamespace(remote=partial(partial, task)),
        wait=lambda calls, timeout: (calls[:1], calls[1:]),
        get=on_node,
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(session, "connected", lambda settings: nullcontext())

    assert sweep("--workers", "2", "--trials", "2", "--seeds", "1") == 0
    assert folders == [tmp_path.resolve()] * 2
