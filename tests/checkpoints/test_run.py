"""configuration.yaml says what really ran, and runs it again."""

from pathlib import Path

import pytest
import torch
import yaml

from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.run import Run, as_run
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.spec import BehaviorSpec, Sensor
from sparring.tools.report.runs import read_runs
from sparring.training.configure import run_settings
from tests.shaped_game import ShapedGame, Side

SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))
SMALL = {
    "max_steps": 1100,
    "summary_freq": 500,
    "hyperparameters": {},
    "network_settings": {"hidden_units": 8},
}
RUN = Path("results/ppo")


def checkpoint(run_id):
    return read_checkpoint(Path("results", run_id, "3DBall/checkpoint.pt"))


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """A tuned run that drew its seed. Returns the config that it was given."""
    monkeypatch.chdir(tmp_path)
    given = {"default_settings": SMALL, "preset": "tuned", "env_settings": {"env_path": "builtin:3DBall"}}
    Path("config.yaml").write_text(yaml.safe_dump(given), encoding="utf-8")
    assert main(["train", "config.yaml", "--force"]) == 0
    return given


def test_the_file_has_the_real_seed_and_rates_and_repeats_the_run_also_after_a_resume(tuned):
    first, file = checkpoint("ppo"), RUN / "configuration.yaml"
    written = yaml.safe_load(file.read_bytes())
    assert written["env_settings"]["seed"] == first.seed and not written["checkpoint_settings"]["force"]
    assert load_settings(file).for_behavior("3DBall") == first.settings

    assert main(["train", str(file), "--run-id", "again"]) == 0
    torch.testing.assert_close(checkpoint("again").policy, first.policy, rtol=0, atol=0)

    written["default_settings"]["max_steps"] = 1200
    file.write_text(yaml.safe_dump(written), encoding="utf-8")
    assert main(["train", "--resume"]) == main(["train", str(file), "--run-id", "third"]) == 0
    assert checkpoint("ppo").step == checkpoint("third").step > 1200
    assert checkpoint("ppo").settings.hyperparameters == first.settings.hyperparameters


def test_a_file_of_the_first_release_is_reported_and_resumed_with_what_really_ran(tuned):
    first, longer = checkpoint("ppo"), {"default_settings": SMALL | {"max_steps": 1200}}
    unresolved = load_settings(tuned | longer).model_dump(mode="json")
    (RUN / "configuration.yaml").write_text(yaml.safe_dump(unresolved), encoding="utf-8")

    shown = read_runs([RUN])[0].settings

    rate = float(shown["behaviors", "3DBall", "hyperparameters", "learning_rate"])
    assert (rate, shown["env_settings", "seed"]) == (
        first.settings.hyperparameters.learning_rate,
        str(first.seed),
    )
    assert main(["train", "--resume"]) == 0
    assert checkpoint("ppo").settings.hyperparameters == first.settings.hyperparameters
    assert load_settings(RUN / "configuration.yaml").env_settings.seed == first.seed


def test_listed_and_unlisted_behaviors_are_recorded_and_one_yet_to_appear_keeps_the_preset(play):
    wide = {"network_settings": {"hidden_units": 128}}
    top = {"preset": "tuned", "behaviors": {"B": wide, "Later": wide}}

    run = play(ShapedGame(Side("A", SPEC), Side("B", SPEC)), top=top, hyperparameters={}, max_steps=8).folder

    written = load_settings(run / "configuration.yaml")
    for name in "AB":
        ran = read_checkpoint(run / name / "checkpoint.pt").settings
        assert written.for_behavior(name) == written.in_force(name, SPEC) == ran
    assert written.in_force("Later", SPEC) == ran


def test_a_resume_undoes_the_preset_in_any_letter_case(tuned):
    resumed = run_settings(None, None, {"preset": "Default", "checkpoint_settings": {"resume": True}})

    assert resumed.for_behavior("3DBall") == load_settings(tuned).for_behavior("3DBall")


def test_vtrace_goes_with_the_workers_that_turned_it_on():
    game = {"env_settings": {"env_path": "builtin:Basic"}, "cluster_settings": {"workers": 2}}
    given = load_settings({"default_settings": {}, **game})

    written = as_run(Run(given, 1, RunFolder(RUN), None), {"A": given.in_force("A", SPEC)})

    assert written.in_force("A", SPEC).hyperparameters.vtrace
    assert not written.for_behavior("A").hyperparameters.vtrace
