import dataclasses
import json
import re
import signal
from pathlib import Path

import pytest
import torch

from sparring.algorithms.ppo import PPO
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.engines.builtin.scene import Simulation
from sparring.errors import ExportError, GameClosed, GameError
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player

RUN = Path("results/ppo")
FROZEN = {"learning_rate": 0, "learning_rate_schedule": "constant", "buffer_size": 64, "batch_size": 32}


def saved(run="ppo"):
    return read_checkpoint(Path("results", run, "Basic", "checkpoint.pt"))


def same_weights(one, other):
    return all(torch.equal(weights, other.policy[name]) for name, weights in one.policy.items())


def summaries():
    return [json.loads(line) for line in (RUN / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]


def fail_at_step(monkeypatch, count, fault):
    step, calls = Simulation.step, iter(range(1, 10**9))
    monkeypatch.setattr(Simulation, "step", lambda *given: fault() if next(calls) == count else step(*given))


def raising(error):
    def fault(*_):
        raise error

    return fault


def test_a_run_leaves_the_folder_tags_and_lines_that_ml_agents_users_know(train, capsys):
    assert train(max_steps=400, checkpoint_interval=100, keep_checkpoints=3) == 0

    files = {path.relative_to(RUN).as_posix() for path in RUN.rglob("*.*") if "tfevents" not in path.name}
    assert files == {
        *("Basic.onnx", "configuration.yaml", "metrics.jsonl", "Basic/checkpoint.pt"),
        *("run_logs/timers.json", "run_logs/training_status.json"),
        *(f"Basic/Basic-{step}.{kind}" for step in (300, 400, 401) for kind in ("pt", "onnx")),
    }
    assert (RUN / "Basic.onnx").read_bytes() == (RUN / "Basic/Basic-401.onnx").read_bytes()
    status = json.loads((RUN / "run_logs/training_status.json").read_bytes())["Basic"]
    assert [entry["steps"] for entry in status["checkpoints"]] == [300, 400, 401]
    assert load_settings(RUN / "configuration.yaml").for_behavior("Basic") == saved().settings
    assert {tag for summary in summaries() for tag in summary["tags"]} == {
        *(
            "Environment/Cumulative Reward",
            "Environment/Episode Length",
            "Losses/Policy Loss",
            "Losses/Value Loss",
        ),
        *("Policy/Entropy", "Policy/Learning Rate", "Policy/Epsilon", "Policy/Beta"),
        *("Policy/Extrinsic Reward", "Policy/Extrinsic Value Estimate"),
        *("Policy/Approx KL", "Policy/Clip Fraction", "Policy/Explained Variance", "Policy/Gradient Norm"),
    }
    line = r"\[INFO\] Basic\. Step: \d00\. Time Elapsed: \S+ s\. Mean Reward: \S+\. Std of Reward: \S+\. Training\."
    assert re.search(line, capsys.readouterr().out)


def test_the_same_seed_gives_the_same_weights_and_another_seed_does_not(train):
    for run, seed in (("a", "5"), ("b", "5"), ("c", "6")):
        train("--run-id", run, "--seed", seed)

    assert same_weights(saved("a"), saved("b")) and not same_weights(saved("a"), saved("c"))


def test_an_existing_run_is_refused_and_force_moves_it_aside(train, capsys):
    train()

    assert train() == 2
    assert "--resume" in capsys.readouterr().err
    assert train("--force", max_steps=100) == 0
    (aside,) = Path("results").glob("ppo.replaced-*")
    assert (saved().step, saved(aside.name).step) == (101, 201)


def test_a_start_that_failed_does_not_block_the_next(train, capsys):
    assert train("--env", "no/such/player") == 1
    assert "player" in capsys.readouterr().err
    assert train() == 0


@pytest.mark.parametrize("flags", [["--resume"], ["--initialize-from", "typo"]])
def test_a_run_that_is_not_there_is_refused_with_those_that_are(train, capsys, flags):
    train("--run-id", "real")

    assert train(*flags) == 2
    assert re.search("no such run.*Runs in results: real", capsys.readouterr().err)


def test_resuming_continues_the_step_the_weights_and_the_optimiser(train):
    train()
    before = saved()

    assert train("--resume", max_steps=400, hyperparameters=FROZEN) == 0

    after = saved()
    assert after.step == 401 and same_weights(before, after)
    assert after.learner["optimizer"]["steps"] == 2 * before.learner["optimizer"]["steps"]
    assert [summary["step"] for summary in summaries()] == [100, 200, 300, 400]


def test_resuming_a_finished_run_changes_nothing_and_says_why(train, capsys):
    train()
    before = (RUN / "Basic/checkpoint.pt").read_bytes()

    assert train("--resume") == 0

    assert "past max_steps" in capsys.readouterr().out
    assert (RUN / "Basic/checkpoint.pt").read_bytes() == before


def test_counters_and_schedules_carry_on_past_2_to_the_31(train):
    train()
    (RUN / "Basic/checkpoint.pt").write_bytes(dataclasses.replace(saved(), step=2**31 - 100).to_bytes())

    assert train("--resume", max_steps=2**31 + 200) == 0

    assert saved().step == 2**31 + 201
    assert summaries()[-1]["step"] > 2**31
    assert 1e-10 < summaries()[-1]["tags"]["Policy/Learning Rate"] < 2e-10


def test_initialize_from_starts_at_0_and_a_resume_then_uses_the_runs_own_weights(train):
    train("--run-id", "teacher", "--seed", "9")
    pupil = {"checkpoint_settings": {"initialize_from": "teacher"}}
    train("--run-id", "copy", top=pupil, max_steps=100, hyperparameters=FROZEN)
    train(top=pupil, max_steps=199)
    own = saved()

    train("--resume", top=pupil, max_steps=300, hyperparameters=FROZEN)

    assert saved("copy").step == 101 and same_weights(saved("copy"), saved("teacher"))
    assert own.step == 200 and not same_weights(own, saved("teacher"))
    assert saved().step == 301 and same_weights(saved(), own)


def test_init_path_names_a_file_or_one_in_the_run_initialized_from(train):
    train("--run-id", "teacher", checkpoint_interval=100)
    early = read_checkpoint(Path("results/teacher/Basic/Basic-100.pt"))

    train("--run-id", "a", init_path="results/teacher/Basic/Basic-100.pt", hyperparameters=FROZEN)
    train("--run-id", "b", "--initialize-from", "teacher", init_path="Basic-100.pt", hyperparameters=FROZEN)

    assert same_weights(saved("a"), early) and same_weights(saved("b"), early)


def test_weights_that_do_not_fit_are_refused_with_what_changed(train, capsys):
    train()

    assert train("--resume", network_settings={"hidden_units": 9}) == 1
    assert "hidden_units was 8 and is now 9" in capsys.readouterr().err
    assert (
        train("--env", "builtin:3DBall", "--run-id", "ball", init_path=str(RUN / "Basic/checkpoint.pt")) == 1
    )
    assert re.search(r"game has: .*\[8\].*\n.*trained on: .*\[20\]", capsys.readouterr().err)


def test_a_changed_critic_starts_afresh_with_a_warning_and_the_policy_is_kept(train, capsys):
    train()
    before = saved()

    train("--resume", max_steps=300, hyperparameters=FROZEN | {"shared_critic": True})

    assert "these start afresh" in capsys.readouterr().out
    assert saved().step == 301 and same_weights(before, saved())


def test_inference_acts_until_interrupted_and_leaves_the_run_as_it_was(train, capsys, monkeypatch):
    train()
    before = {path: path.read_bytes() for path in RUN.rglob("*.*")}
    fail_at_step(monkeypatch, 500, raising(KeyboardInterrupt))

    assert train("--inference", "--resume") == 0

    assert re.search(r"Step: 700\..*Not Training\.", capsys.readouterr().out)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(list(RUN.rglob("*.pt"))) == 2


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), 0), (GameClosed("Stopped."), 0), (GameError("Crashed."), 1)]
)
def test_however_the_game_ends_the_run_is_saved_and_exported(train, monkeypatch, error, status):
    fail_at_step(monkeypatch, 150, raising(error))

    assert train() == status

    assert saved().step == 150 and (RUN / "Basic.onnx").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_an_update_lets_it_finish_and_then_saves(train, monkeypatch, number):
    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda *given: signal.raise_signal(number) or learn(*given))
    # A background job starts with SIGINT ignored.
    earlier = signal.signal(number, signal.default_int_handler)
    try:
        assert train() == 0
    finally:
        assert signal.signal(number, earlier) is signal.default_int_handler

    assert (saved().step, saved().learner["optimizer"]["steps"]) == (65, 6)


def test_a_failing_export_is_announced_before_the_first_step_and_does_not_end_the_run(
    train, capsys, monkeypatch
):
    monkeypatch.setattr("sparring.export.model.export_policy", raising(ExportError("No such operator.")))

    assert train() == 0

    output = capsys.readouterr().out
    assert output.index("No such operator.") < output.index("Step: 100")
    assert saved().step == 201 and not (RUN / "Basic.onnx").exists()


def test_updates_that_keep_blowing_up_end_the_run_with_its_last_good_weights(train, capsys):
    train()
    before = saved()

    assert train("--resume", max_steps=5000, hyperparameters=FROZEN | {"learning_rate": 1e38}) == 1

    assert "NaN or infinite" in capsys.readouterr().err
    assert saved().step > 800 and same_weights(saved(), before)


def test_a_batch_larger_than_the_buffer_trains_and_warns(train, capsys):
    assert train(max_steps=1100, hyperparameters={"batch_size": 4096, "buffer_size": 1024}) == 0

    assert re.search(r"WARNING.*batch_size", capsys.readouterr().out)
    assert saved().learner["optimizer"]["steps"] == 3


def test_a_device_that_cannot_be_used_is_refused_before_anything_is_written(train, capsys):
    assert train("--torch-device", "abacus") == 2
    assert "--torch-device cpu" in capsys.readouterr().err
    assert not Path("results").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_run_moves_between_cuda_and_the_cpu(train):
    network = {"normalize": True, "memory": {"sequence_length": 8, "memory_size": 16}}

    assert train("--torch-device", "cuda", network_settings=network) == 0
    assert train("--torch-device", "cpu", "--resume", network_settings=network, max_steps=400) == 0
    assert saved().step == 401


def test_two_players_full_of_life_cycle_oddities_train_every_behavior_without_a_fault(train, tmp_path):
    game = ["--env", str(write_player(tmp_path)), "--num-envs", "2", "--base-port", str(free_ports(2))]
    arguments = ["--env-args", "--scene", "oddities", "--report", str(tmp_path / "{port}.json")]
    memory = {"hidden_units": 8, "memory": {"sequence_length": 4, "memory_size": 8}}

    status = train(
        *game,
        "--num-areas",
        "3",
        *arguments,
        top={"environment_parameters": {"wind": 2.5}},
        network_settings=memory,
    )

    reports = [json.loads(path.read_bytes()) for path in sorted(tmp_path.glob("*.json"))]
    seen = [(each["faults"], each["seed"], each["num_areas"], each["parameters"]) for each in reports]
    assert status == 0 and seen == [([], 1, 3, {"wind": 2.5}), ([], 2, 3, {"wind": 2.5})]
    checkpoints = [read_checkpoint(path) for path in RUN.glob("*/checkpoint.pt")]
    assert len(checkpoints) == len(list(RUN.glob("*.onnx"))) > 1
    assert all(each.step > 200 and each.learner["optimizer"]["steps"] for each in checkpoints)


def test_a_resume_without_a_config_reuses_the_saved_one_even_if_the_folder_was_renamed(train, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at_step(patch, 150, raising(KeyboardInterrupt))
        train()
    before = saved()
    RUN.rename("results/moved")

    assert main(["train", "--resume", "--run-id", "moved"]) == 0
    assert saved("moved").step == 201 and saved("moved").settings == before.settings


def test_a_resume_says_which_settings_changed(train, capsys):
    train()

    train("--resume", max_steps=250, time_horizon=9)

    assert "max_steps was 200 and is now 250; time_horizon was 64 and is now 9." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "results/ppo/Basic.onnx"], "is not a checkpoint"),
        (["export", "x" * 300], "x" * 300),
        (["train", "results/ppo/Basic.onnx"], "Check the order of the arguments"),
    ],
    ids=["a model", "too long", "not a config"],
)
def test_the_wrong_kind_of_path_gets_a_message(train, capsys, arguments, message):
    train(max_steps=1)

    assert main(arguments) != 0 and message in capsys.readouterr().err


def test_a_network_too_large_for_memory_is_refused(train, capsys):
    assert train(network_settings={"hidden_units": 10**13}) == 2
    assert "do not fit into memory" in capsys.readouterr().err
