import json
import math

import pytest
import torch

import sparring
from sparring.algorithms.distillation import distillation_loss
from sparring.cli.main import main
from sparring.ops.distributions import ActionDistribution, Categorical, Gaussian
from tests.match_games import Guess
from tests.tiny_games import Aim, Recall, Spot, quick_settings

COPIES = {"env_settings": {"num_envs": 16}}


def teacher(game, folder, steps, **settings):
    return sparring.train(game, quick_settings(steps, **settings), results_dir=folder, seed=0, verbose=False)


def test_the_loss_is_squared_error_within_the_bounds_plus_cross_entropy():
    gaussian = Gaussian(3 * torch.tensor([[0.5, 1.7]]), torch.zeros(1, 2))  # 0.5, and beyond the bound
    branch = Categorical.masked(torch.tensor([[0, math.log(3), 9]]), torch.tensor([[1.0, 1, 0]]))

    loss = distillation_loss(
        ActionDistribution(gaussian, [branch]), torch.tensor([[0.1, 1]]), torch.tensor([[0.5, 0.5, 0]])
    )

    assert loss.item() == pytest.approx(0.4**2 / 2 - (math.log(0.25) + math.log(0.75)) / 2)


def test_the_command_writes_a_student_of_an_onnx_teacher_within_the_size(tmp_path, capsys):
    run = teacher(Aim, tmp_path, 6000, network={"normalize": True, "hidden_units": 96})
    output, game = tmp_path / "small.onnx", ["--env=gym:tests.tiny_games:Aim", "--num-envs=16", "--seed=0"]
    command = ["distill", str(run.models["Aim"]), *game, "-o", str(output), "--steps=2e3", "--max-kb=4"]

    assert main([*command, "--json"]) == 0

    report = json.loads(capsys.readouterr().out)
    assert (
        3700 < output.stat().st_size == pytest.approx(1000 * report["student"]["kilobytes"])
        and output.stat().st_size <= 4000
    )
    assert report["teacher"]["kilobytes"] > 40 and report["student"]["microseconds"] > 0
    low, high = report["kept"]["interval"]
    assert 0.75 < low < report["kept"]["mean"] < high and report["kept"]["mean"] > 0.9
    assert main(command) == 2 and "exists already" in capsys.readouterr().err
    assert (
        main([*command, "--force", "--max-kb=1"]) == 2 and "The smallest student" in capsys.readouterr().err
    )
    assert sparring.evaluate(output.with_suffix(".pt"), Aim, seed=0)["Aim"].mean_reward > 0.6


@pytest.mark.parametrize(
    ("game", "steps", "network", "max_kb"),
    [(Recall, 12_000, {"memory": {"sequence_length": 8, "memory_size": 32}}, 10), (Spot, 2500, {}, 40)],
)
def test_a_student_remembers_and_sees_what_its_teacher_does(tmp_path, game, steps, network, max_kb):
    run = teacher(game, tmp_path, steps, network=network)

    outcome = sparring.distill(
        run.folder, game, tmp_path / "s.onnx", COPIES, max_kb=max_kb, steps=steps // 4, seed=0, verbose=False
    )

    assert outcome.random_score.mean < 0.6 and outcome.student.score.mean > 0.9


def test_with_opponents_each_behavior_gets_a_student_that_holds_its_own(tmp_path):
    run = teacher(Guess, tmp_path, 8000, self_play={"simultaneous_ratio": 1})

    outcome = sparring.distill(
        run.folder, Guess, tmp_path / "s.onnx", COPIES, max_kb=4, steps=4000, seed=0, verbose=False
    )

    assert [file.name for file in outcome.files] == [
        "left.onnx",
        "right.onnx",
    ] and outcome.measure == "points"
    assert outcome.kept.mean > 0.85 and outcome.against_teacher.mean > 0.4
    assert sparring.duel(tmp_path / "s", "baseline:random", Guess, seed=0).points.mean > 0.85
    tiers = sparring.tiers(
        tmp_path / "s", Guess, tmp_path, COPIES, names=["a", "b"], episodes=20, seed=0, verbose=False
    )
    assert len(tiers.tiers["a"].files) == 2


def test_a_teacher_that_does_not_fit_is_refused(tmp_path):
    run = teacher(Aim, tmp_path, 1)

    for model, game, output, message in [
        (run.folder, Recall, "s.onnx", "does not fit"),
        ("baseline:random", Aim, "s.onnx", "gives no probabilities"),
        (run.folder, Aim, "s.bin", "end --output with .onnx"),
        (run.models["Aim"], Aim, run.models["Aim"], "is the teacher"),
        (run.folder / "Aim/checkpoint.pt", Aim, run.folder / "Aim/checkpoint.onnx", "is the teacher"),
    ]:
        with pytest.raises(sparring.SparringError, match=message):
            sparring.distill(model, game, tmp_path / output, max_kb=9, force=True, verbose=False)
