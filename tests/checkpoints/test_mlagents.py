import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import yaml
from gymnasium import spaces

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.models import load_models
from sparring.cli.main import main
from sparring.export.runtime import OnnxPolicy
from sparring.spec import BehaviorSpec, Sensor
from sparring.training.configure import run_settings
from tests.reference_data import reference
from tests.shaped_game import ShapedGame, Side

PEER = os.environ.get("SPARRING_MLAGENTS_PYTHON")
BALL = "unity/models/checkpoints/3DBall-0.30.0/3DBall-511255.pt"
HITTER = "unity/models/checkpoints/Volleyball-0.28.0/Hitter-20000012.pt"
STILL = {"batch_size": 16, "buffer_size": 32, "learning_rate": 0, "learning_rate_schedule": "constant"}
THEIRS = Path("results/ppo/Basic/checkpoint.pt")


def assert_same_actions(checkpoint, model, squashed=False):
    """Over 30 steps of one agent, each side keeping its own memory."""
    (ours,), theirs = load_models(checkpoint, deterministic=True, seed=0), OnnxPolicy(model)
    rng, memories = np.random.default_rng(0), [np.zeros((1, theirs.memory_size), np.float32)] * 2
    for _ in range(30):
        seen = [rng.normal(size=(1, *sensor.shape)).astype(np.float32) for sensor in theirs.spec.sensors]
        for entities in (values for values in seen if values.ndim == 3):
            entities[:, rng.integers(entities.shape[1] + 1) :] = 0
        masks = np.ones((1, sum(theirs.spec.branches)), bool)
        masks[:, :1] = rng.random() < 0.7
        expected, memory = theirs.act(seen, masks, memories[0], deterministic=True)
        decided = ours.actor(seen, masks, memories[1])
        memories = memory, decided.memory
        continuous = np.tanh(expected.continuous) if squashed else expected.continuous
        np.testing.assert_allclose(decided.actions.continuous, continuous, atol=1e-4, rtol=0)
        np.testing.assert_array_equal(decided.actions.discrete, expected.discrete)
        np.testing.assert_allclose(*memories, atol=1e-4, rtol=0)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def layer(name, inputs, outputs):
    return {f"{name}.weight": torch.randn(outputs, inputs), f"{name}.bias": torch.randn(outputs)}


@pytest.fixture
def their_run(train):
    """A results folder for builtin:Basic, with the keys that ML-Agents writes and no model."""
    torch.manual_seed(0)
    body = "network_body._body_endoder.seq_layers.0"
    sizes = {"continuous_act_size_vector": torch.zeros(1), "discrete_act_size_vector": torch.tensor([[3.0]])}
    saved = {
        "Policy": sizes | layer(body, 20, 8) | layer("action_model._discrete_distribution.branches.0", 8, 3),
        "Optimizer:critic": layer(body, 20, 8) | layer("value_heads.value_heads.extrinsic", 8, 1),
        "global_step": {"_GlobalSteps__global_step": torch.tensor([150])},
    }
    for folder in (THEIRS.parent, Path("results/ppo/run_logs")):
        folder.mkdir(parents=True)
    for path in (THEIRS, THEIRS.with_name("Basic-150.pt")):
        torch.save(saved, path)
    network = {"hidden_units": 8, "num_layers": 1}
    written = {"behaviors": {"Basic": {"network_settings": network, "max_steps": 200}}}
    Path("results/ppo/configuration.yaml").write_text(yaml.safe_dump(written), encoding="utf-8")
    status = {"Basic": {"elo": 1345.0}, "size": {"lesson_num": 1}}
    Path("results/ppo/run_logs/training_status.json").write_text(json.dumps(status), encoding="utf-8")
    return saved


@pytest.mark.parametrize("name", [BALL, HITTER])
def test_a_public_checkpoint_acts_as_its_model_does_even_alone_and_exported_again(name, tmp_path):
    path = reference(name)
    lone = Path(shutil.copy(path, tmp_path))

    assert_same_actions(path, path.with_suffix(".onnx"))
    assert_same_actions(lone, path.with_suffix(".onnx"))
    assert sparring.export_onnx(lone) == [lone.with_suffix(".sparring.onnx")]
    assert_same_actions(lone.with_suffix(".sparring.onnx"), path.with_suffix(".onnx"))


def test_the_public_ball_policy_is_described_loaded_and_tuned(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = reference(BALL)
    assert main(["inspect", str(path), "--json"]) == 0
    (described,) = json.loads(capsys.readouterr().out)
    assert (described["behavior"], described["step"]) == ("3DBall", 511255)

    boxes = [spaces.Box(-1, 1, (size,), np.float32) for size in (8, 2)]
    agents = (sparring.load(each, *boxes, deterministic=True) for each in (path, path.with_suffix(".onnx")))
    np.testing.assert_allclose(*(agent.act(np.ones(8, np.float32)) for agent in agents), atol=1e-4)

    behavior = {"init_path": str(path), "max_steps": 1, "network_settings": {"normalize": True}}
    sparring.train("builtin:3DBall", {"default_settings": behavior}, verbose=False)
    assert_same_actions(Path("results/ppo"), path.with_suffix(".onnx"))


@pytest.mark.skipif(not PEER, reason="set SPARRING_MLAGENTS_PYTHON to a Python that has mlagents")
def test_every_kind_of_network_that_ml_agents_writes_acts_as_its_model_does(tmp_path, play):
    writer = Path(__file__).with_name("mlagents_writer.py")
    subprocess.run([PEER, writer, tmp_path / "theirs"], check=True, capture_output=True)
    paths = sorted(tmp_path.glob("theirs/*/checkpoint.pt"))
    assert len(paths) == 14

    for path in paths:
        imported, name = read_checkpoint(path), path.parent.name
        model = path.with_name(f"{name}-77.onnx")
        assert_same_actions(path, model, squashed=name == "sac")
        assert bool(imported.learner) == (name not in ("sac", "poca"))

        # Through a run, under the default `standardize_images`.
        network = imported.settings.network_settings.model_dump(exclude={"standardize_images"})
        sensors = tuple(replace(each, name=f"s{at}") for at, each in enumerate(imported.spec.sensors))
        run = play(
            ShapedGame(Side(name, replace(imported.spec, sensors=sensors))),
            top={"checkpoint_settings": {"run_id": name, "initialize_from": "theirs"}},
            trainer_type=imported.settings.trainer_type,
            hyperparameters={"shared_critic": True} if name == "shared" else {},
            network_settings=network,
            max_steps=1,
        )
        assert_same_actions(run.folder, model, squashed=name == "sac")
        for key, weights in imported.learner.get("critic", {}).items():
            assert read_checkpoint(run.folder / name / path.name).learner["critic"][key].equal(weights)


def test_resuming_takes_the_step_critic_and_lesson_and_keeps_their_files(their_run, train, capsys):
    before = contents("results/ppo")
    criteria = {"measure": "progress", "behavior": "Basic", "threshold": 0.999, "min_lesson_length": 999}
    lessons = [{"name": "a", "value": 1, "completion_criteria": criteria}, {"name": "b", "value": 2}]
    options = {
        "top": {"environment_parameters": {"size": {"curriculum": lessons}}},
        "network_settings": {"hidden_units": 8, "num_layers": 1},
        "hyperparameters": STILL,
        "keep_checkpoints": 1,
    }

    assert train("--resume", **options) == train("--resume", max_steps=300, **options) == 0

    log, saved = capsys.readouterr().out, read_checkpoint(THEIRS)
    assert "from step 150" in log and "ppo.mlagents" in log and "since ML-Agents wrote it: optimizer" in log
    assert contents("results/ppo.mlagents") == before and len(list(Path("results").glob("ppo*"))) == 2
    assert (saved.step, saved.lessons) == (301, {"size": 1})
    critic = their_run["Optimizer:critic"]["value_heads.value_heads.extrinsic.weight"]
    assert saved.learner["critic"]["heads.weight"].equal(critic)


def test_self_play_resumes_with_their_rating(their_run, play):
    spec = BehaviorSpec((Sensor("v", (20,)),), branches=(3,))
    game = ShapedGame(Side("Basic", spec), Side("Basic", spec, team=1))
    Path("results/ppo").rename("ppo")

    play(game, resume=True, network_settings={"hidden_units": 8, "num_layers": 1}, self_play={})

    pool = read_checkpoint(Path("ppo/Basic/checkpoint.pt")).self_play["opponents"]["pool"]
    assert pool["current"]["rating"] == 1345  # Every game is a draw.


def test_without_a_config_or_a_model_the_weights_and_the_game_are_enough(their_run):
    Path("results/ppo/configuration.yaml").unlink()
    before = contents("results/ppo")

    settings = {"checkpoint_settings": {"initialize_from": "ppo", "run_id": "new"}}
    network = run_settings(None, None, settings).for_behavior("Basic").network_settings
    behavior = {"network_settings": network.model_dump(), "max_steps": 1}
    sparring.train("builtin:Basic", settings | {"default_settings": behavior}, verbose=False)

    first = read_checkpoint(Path("results/new/Basic/checkpoint.pt")).policy["body.stack.layers.0.weight"]
    assert first.equal(their_run["Policy"]["network_body._body_endoder.seq_layers.0.weight"])
    assert contents("results/ppo") == before


def test_what_cannot_be_worked_out_is_refused_with_the_remedy(their_run, train, capsys):
    assert main(["export", "results/ppo"]) == 1
    assert "Put the .onnx file" in capsys.readouterr().err
    assert train("--env", "builtin:3DBall", "--run-id", "ball", init_path=str(THEIRS)) == 1
    assert "does not fit the game" in capsys.readouterr().err
    assert train("--run-id", "deep", init_path=str(THEIRS)) == 1
    assert "num_layers was 1 and is now 2" in capsys.readouterr().err

    for policy in (their_run["Policy"] | layer("network_body.extra", 2, 2), {}, 7):
        torch.save(their_run | {"Policy": policy}, THEIRS)
        assert main(["inspect", str(THEIRS)]) == 1
        assert "not of a network that Sparring knows" in capsys.readouterr().err


FACTORY = "!!python/name:mlagents.trainers.settings.TrainerSettings ''"
TAGGED = (
    "default_settings: null\nbehaviors: !!python/object/apply:mlagents.trainers.settings.DefaultTrainerDict\n"
)
ITEMS = f"  args:\n  - {FACTORY}\n  state: {{_config_specified: true}}\n  dictitems:\n    Basic: {{max_steps: 9}}\n"


@pytest.fixture
def their_default_run(their_run):
    """With the default network, and past the default max_steps."""
    body = "network_body._body_endoder.seq_layers"
    policy = their_run["Policy"] | layer(f"{body}.0", 20, 128) | layer(f"{body}.2", 128, 128)
    policy |= layer("action_model._discrete_distribution.branches.0", 128, 3)
    torch.save(
        {"Policy": policy, "global_step": {"_GlobalSteps__global_step": torch.tensor([500_000])}}, THEIRS
    )


@pytest.mark.parametrize("config", [[], ["results/ppo/configuration.yaml"]], ids=["found", "named"])
@pytest.mark.parametrize(
    "written",
    ["default_settings: null\nbehaviors: {}\n", f"{TAGGED}- {FACTORY}\n", TAGGED + ITEMS],
    ids=["empty", "tagged and empty", "tagged"],
)
def test_a_run_resumes_from_each_form_of_their_configuration(their_default_run, capsys, written, config):
    Path("results/ppo/configuration.yaml").write_text(written, encoding="utf-8")

    assert main(["report", "results/ppo", "-o", "report.html"]) == 0
    assert "cannot be read" not in Path("report.html").read_text(encoding="utf-8")
    assert main(["train", *config, "--env", "builtin:Basic", "--resume"]) == 0
    assert "Resuming Basic from step 500000" in capsys.readouterr().out


def test_a_behavior_that_their_configuration_leaves_out_resumes_with_the_defaults(their_default_run):
    Path("results/ppo/configuration.yaml").write_text("behaviors: {Other: {}}", encoding="utf-8")

    assert main(["train", "--env", "builtin:Basic", "--resume"]) == 0


def test_a_run_that_was_killed_before_it_wrote_its_configuration_resumes_with_its_network(their_run):
    Path("results/ppo/configuration.yaml").unlink()

    assert main(["train", "--env", "builtin:Basic", "--resume", "--max-minutes", "1e-6"]) == 0


def test_their_critic_is_kept_under_the_tuned_preset(their_run, capsys):
    settings = {"checkpoint_settings": {"initialize_from": "ppo", "run_id": "new"}, "preset": "tuned"}
    behavior = {"network_settings": {"hidden_units": 8, "num_layers": 1}, "max_steps": 1}

    sparring.train("builtin:Basic", settings | {"default_settings": behavior})

    kept = read_checkpoint(Path("results/new/Basic/checkpoint.pt")).learner["critic"]["heads.weight"]
    assert kept.equal(their_run["Optimizer:critic"]["value_heads.value_heads.extrinsic.weight"])
    assert "since ML-Agents wrote it: optimizer." in capsys.readouterr().out


def test_an_old_checkpoint_and_its_model_give_one_remedy_and_it_works(their_run, train, capsys):
    policy = {
        key.replace("_body_endoder", "linear_encoder"): each for key, each in their_run["Policy"].items()
    }
    torch.save(their_run | {"Policy": policy | {"version_number": torch.tensor([2.0])}}, THEIRS)
    version = onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [2])
    node = onnx.helper.make_node("Constant", [], ["version_number"], value=version)
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "old", [], [])), "Basic.onnx")

    for file in (str(THEIRS), "Basic.onnx"):
        assert main(["eval", file, "--env", "builtin:Basic"]) == 1
        assert capsys.readouterr().err.endswith("Train afresh, with the same config and a new --run-id.\n")
    assert main(["train", "results/ppo/configuration.yaml", "--env", "builtin:Basic", "--run-id", "new"]) == 0


def test_a_run_of_tensorflow_is_not_resumed_from_random_weights(their_run, train, capsys):
    for path in THEIRS.parent.glob("*.pt"):
        path.rename(path.with_suffix(".ckpt.index"))
    before = contents("results/ppo")

    assert train("--resume") == 1
    assert "Train afresh" in capsys.readouterr().err and contents("results/ppo") == before
