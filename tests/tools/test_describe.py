import json

import pytest

import sparring
from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.cli.main import main
from tests.demos.episodes import VECTOR, random_episodes, write_demo
from tests.reference_data import reference
from tests.tiny_games import Recall, quick_settings


def inspected(capsys, path):
    assert main(["inspect", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_folder_of_recordings_is_described_file_by_file(tmp_path, capsys):
    first, _ = write_demo(tmp_path / "a.demo"), write_demo(tmp_path / "b.demo", name="Other")
    total = random_episodes(VECTOR)[0].reward.sum()

    described, other = inspected(capsys, tmp_path)

    assert other["behavior"] == "Other"
    assert described == {
        "kind": "recording",
        "path": str(first),
        "bytes": len(first.read_bytes()),
        "behavior": "Test",
        "sensors": [{"name": "v", "shape": [3], "dtype": "float32", "goal": False}],
        "continuous": 2,
        "branches": [3, 2],
        "records": 11,
        "pairs": 8,
        "pairing": "next",
        "episodes": 3,
        "finished_episodes": 3,
        "mean_reward": pytest.approx(total / 3),
        "total_reward": pytest.approx(total),
    }


def test_the_text_shows_names_without_obeying_them(tmp_path, capsys):
    assert main(["inspect", str(write_demo(tmp_path / "a.demo", name="Red\x1b[31m"))]) == 0

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {r"behavior Red\x1b[31m", "sensor 0 [3] float32 v", "branches [3, 2]", "episodes 3"} <= set(lines)


def test_an_unfinished_episode_is_left_out_of_the_mean(capsys):
    (basic,) = inspected(capsys, reference("unity/demos/ExpertBasic.demo"))
    (ball,) = inspected(capsys, reference("unity/demos/Expert3DBall.demo"))

    assert (basic["episodes"], basic["finished_episodes"]) == (11, 10)
    assert basic["mean_reward"] == pytest.approx(0.93)
    assert (ball["mean_reward"], ball["total_reward"], ball["pairing"]) == (None, pytest.approx(54.8), "same")


def test_a_run_its_checkpoint_and_its_model_agree(tmp_path, capsys):
    memory = {"memory_size": 8, "sequence_length": 4}
    settings = quick_settings(1, network={"normalize": True, "memory": memory})
    run = sparring.train(Recall, settings, results_dir=tmp_path, verbose=False)
    (path,) = find_checkpoints(run.folder)

    (saved,), (model,) = inspected(capsys, run.folder), inspected(capsys, run.models["Recall"])

    assert [saved] == inspected(capsys, path)
    assert (saved["kind"], model["kind"], saved["step"]) == ("checkpoint", "onnx", run.steps["Recall"])
    weights = read_checkpoint(path).build_policy().parameters()
    assert saved["policy_weights"] == sum(each.numel() for each in weights)
    for each in (saved, model):
        assert (each["sensors"][0]["shape"], each["branches"], each["memory_size"]) == ([2], [2], 8)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.demo", "not a .demo"),
        ("a.pt", "damaged"),
        ("a.onnx", "not an ONNX"),
        ("a.txt", "Cannot tell what"),
    ],
)
def test_a_missing_or_foreign_file_is_an_error(tmp_path, capsys, name, message):
    assert main(["inspect", str(tmp_path / name)]) == 1
    assert "Cannot read" in capsys.readouterr().err

    (tmp_path / name).write_text("some text")
    assert main(["inspect", str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err
