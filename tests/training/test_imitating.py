import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import sparring
from sparring.algorithms.imitation import Imitation, split_demonstrations
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.demos.load import load_demonstrations
from sparring.engines.builtin.walks import Basic
from tests.demos.episodes import write_demo
from tests.lives import EVERYTHING, HYBRID
from tests.reference_data import reference
from tests.scripted_demos import record_noise, record_script
from tests.tiny_games import Recall, recall_script


@pytest.fixture
def imitate(tmp_path, monkeypatch):
    """Run `sparring imitate`. Keyword arguments go under `default_settings` of a config, if there are any."""
    monkeypatch.chdir(tmp_path)

    def run(demos, *flags, **behavior):
        Path("config.yaml").write_text(yaml.safe_dump({"default_settings": behavior}), encoding="utf-8")
        return main(["imitate", str(demos), *["config.yaml"] * bool(behavior), "--seed", "1", *flags])

    return run


def score(game, model="results/ppo", episodes=24):
    (found,) = sparring.evaluate(model, game, episodes=episodes, seed=1).values()
    return found.mean_reward


def saved(name="Scripted", run="ppo"):
    return read_checkpoint(Path("results", run, name, "checkpoint.pt"))


def test_unitys_basic_recording_alone_solves_basic_and_can_be_trained_further(imitate, capsys):
    assert imitate(reference("unity/demos/ExpertBasic.demo")) == 0
    assert "Held-out error, on 3 of 11 episodes: accuracy 100.0%" in capsys.readouterr().out
    assert score("builtin:Basic", "results/ppo/BasicLearning.onnx") >= 0.9

    settings = {"default_settings": {"max_steps": 100, "network_settings": {"normalize": True}}}
    settings["checkpoint_settings"] = {"initialize_from": "ppo"}

    assert sparring.train("builtin:Basic", settings, run_id="tuned").rewards["Basic"] >= 0.9


def test_unitys_3dball_recording_alone_keeps_the_ball_up(imitate):
    assert imitate(reference("unity/demos/Expert3DBall.demo"), "--env", "builtin:3DBall") == 0
    assert score("builtin:3DBall", "results/ppo/3DBall.onnx") >= 80


@pytest.mark.parametrize(
    ("memory", "solved"), [({"sequence_length": 4, "memory_size": 16}, True), (None, False)]
)
def test_a_script_that_remembers_is_imitated_only_with_memory(imitate, tmp_path, memory, solved):
    demos = record_script(tmp_path / "recall.demo", Recall, recall_script)
    network = {"hidden_units": 16, "memory": memory}

    imitate(
        demos,
        max_steps=20_000,
        network_settings=network,
        hyperparameters={"batch_size": 64, "learning_rate": 0.01},
    )

    assert (score(Recall, episodes=100) > 0.9) == solved


def test_it_leaves_an_ordinary_results_folder_with_the_held_out_errors(imitate, tmp_path, capsys):
    demos = record_noise(tmp_path / "noise.demo", EVERYTHING)

    status = imitate(
        demos, "--behavior", "Mine", max_steps=1000, summary_freq=500, network_settings={"hidden_units": 8}
    )

    run = Path("results/ppo")
    assert status == 0 and (run / "Mine.onnx").exists() and (run / "configuration.yaml").exists()
    assert re.search(r"Mine\. Step: 500\. .* Held-out Loss: ", capsys.readouterr().out)
    assert "Imitation/Held-out Accuracy" in (run / "metrics.jsonl").read_text(encoding="utf-8")
    held_out = json.loads((run / "run_logs/training_status.json").read_bytes())["Mine"]["held_out"]
    assert held_out["action_error"] < 0.5 and 0 < held_out["accuracy"] <= 1


def test_whole_episodes_are_held_out(tmp_path):
    table = load_demonstrations(Path(record_noise(tmp_path / "noise.demo", HYBRID, episodes=10))).table

    training, held_out, _ = split_demonstrations(table, 4, np.random.default_rng(0))

    assert sorted([*training[training >= 0], *held_out[held_out >= 0]]) == table.transitions().tolist()
    episodes = [set(table.agent[windows[:, 0]]) for windows in (training, held_out)]
    assert [len(each) for each in episodes] == [8, 2] and not episodes[0] & episodes[1]


def test_ctrl_c_saves_the_best_weights_and_a_resume_goes_on(imitate, tmp_path, monkeypatch):
    demos, train_round = record_noise(tmp_path / "noise.demo", HYBRID), Imitation.train_round
    rounds = iter([True])

    def interrupted(imitation):
        if next(rounds, False):
            return train_round(imitation)
        imitation.policy.heads.output.weight.data.fill_(torch.nan)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Imitation, "train_round", interrupted)
        assert imitate(demos, max_steps=2000) == 0
    first = saved()

    assert first.step == 900 and first.policy["heads.output.weight"].isfinite().all()
    assert imitate(demos, "--resume", max_steps=2000) == 0 and saved().step == 2700


def test_a_run_without_a_config_takes_the_network_of_the_one_that_it_starts_from(imitate, tmp_path):
    imitate(
        record_noise(tmp_path / "noise.demo", Basic.spec), max_steps=1, network_settings={"hidden_units": 7}
    )

    assert main(["train", "--env", "builtin:Basic", "--initialize-from", "ppo", "--run-id", "tuned"]) == 0
    assert saved("Basic", "tuned").settings.network_settings.hidden_units == 7


def test_bad_input_is_refused_with_the_remedy(imitate, tmp_path, capsys):
    demos = record_noise(tmp_path / "noise.demo", HYBRID)
    Path("wild.yaml").write_text(
        "default_settings: {hyperparameters: {learning_rate: 1e30}}", encoding="utf-8"
    )
    Path("two.yaml").write_text("behaviors: {A: , B: }", encoding="utf-8")

    for arguments, message in [
        (["absent.demo"], "absent.demo"),
        ([record_noise(tmp_path / "short.demo", HYBRID, 1, 1)], "Record more"),
        ([demos, "two.yaml"], "Choose one with --behavior"),
        ([demos, "wild.yaml"], "Lower learning_rate"),
        ([demos, "--inference"], "needs a game"),
    ]:
        assert main(["imitate", *arguments]) != 0 and message in capsys.readouterr().err
    assert not list(Path().rglob("*.pt"))


def test_a_folder_that_is_deleted_in_mid_run_comes_back_with_its_configuration(imitate, monkeypatch):
    train_round = Imitation.train_round

    def delete_and_train(self):
        shutil.rmtree("results/ppo", ignore_errors=True)
        return train_round(self)

    monkeypatch.setattr(Imitation, "train_round", delete_and_train)

    assert imitate(write_demo(Path("a.demo")), max_steps=1) == 0
    assert Path("results/ppo/configuration.yaml").exists() and list(Path("results/ppo").glob("*.onnx"))


def test_unitys_hallway_recording_alone_teaches_its_cue(imitate):
    assert imitate(reference("unity/demos/ExpertHallway.demo"), "--env", "builtin:Hallway") == 0

    (found,) = sparring.evaluate("results/ppo/Hallway.onnx", "builtin:Hallway", episodes=200, seed=1).values()

    assert found.mean_reward > 0.55  # Guessing a door earns under 0.4.


def test_the_auto_preset_remembers_by_traces_and_can_resume(imitate, tmp_path):
    demos, config = record_script(tmp_path / "recall.demo", Recall, recall_script), tmp_path / "auto.yaml"
    config.write_text(
        "{preset: auto, default_settings: {max_steps: 9000, network_settings: {memory: {}}}}", "utf-8"
    )

    for flags in [], ["--resume"]:
        assert main(["imitate", demos, str(config), *flags]) == 0

    (found,) = sparring.evaluate("results/ppo", Recall, deterministic=True).values()
    assert found.mean_reward == 1
    assert read_checkpoint(Path("results/ppo/Scripted/checkpoint.pt")).settings.trainer_type == "dsac"
