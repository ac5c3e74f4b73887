"""`--max-steps`, `--seeds`, and the commands that take a folder of seeds."""

import json
import statistics
from pathlib import Path

import pytest
import torch
import yaml

from sparring.cli.main import main
from sparring.config.load import load_settings


def saved(run):
    return torch.load(next(Path("results", run).glob("*/checkpoint.pt")), weights_only=True)


def evaluated(capsys, *arguments):
    capsys.readouterr()
    status = main(["eval", *arguments, "--env", "builtin:Basic", "--episodes", "5", "--seed", "9", "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_max_steps_reaches_every_behavior_and_what_follows_from_it():
    written = {"default_settings": {"summary_freq": 50}, "behaviors": {"A": {"even_checkpoints": True}}}
    written["behaviors"]["A"]["summary_freq"] = 5000

    settings = load_settings(written, {"max_steps": "1e3"})

    listed, others = settings.behaviors["A"], settings.default_settings
    assert (listed.max_steps, listed.checkpoint_interval, listed.summary_freq) == (1000, 200, 100)
    assert (others.max_steps, others.checkpoint_interval, others.summary_freq) == (1000, 500000, 50)


def test_max_steps_beats_the_file_and_takes_a_resumed_run_further(train):
    assert train("--max-steps", "100") == 0
    assert 100 < saved("ppo")["step"] < 200

    assert main(["train", "--resume", "--max-steps", "300"]) == 0
    assert 300 < saved("ppo")["step"] < 400


@pytest.mark.parametrize(
    "flags", [("--max-steps", "0"), ("--max-steps", "many"), ("--seeds", "2", "--inference")]
)
def test_a_wrong_count_is_refused_by_its_flag(train, capsys, flags):
    assert train(*flags) == 2
    assert flags[0] in "".join(capsys.readouterr())


def test_each_seed_trains_as_it_would_alone(train):
    assert train("--seed", "4", "--seeds", "2") == train("--seed", "5", "--run-id", "alone") == 0

    first, second, alone = map(saved, ["ppo/seed4", "ppo/seed5", "alone"])
    assert (first["seed"], second["seed"]) == (4, 5)
    torch.testing.assert_close(second["policy"], alone["policy"], rtol=0, atol=0)


def test_a_resume_starts_the_missing_seeds_with_the_settings_of_the_others(train, capsys):
    assert main(["train", "--env", "builtin:Basic", "--seeds", "2", "--resume"]) == 2
    assert "holds no seeds" in "".join(capsys.readouterr())
    assert train("--seed", "4", "--seeds", "1") == 0

    assert main(["train", "--seeds", "2", "--resume"]) == 0

    assert saved("ppo/seed5")["settings"] == saved("ppo/seed4")["settings"]
    assert (
        yaml.safe_load(Path("results/ppo/seed5/configuration.yaml").read_bytes())["env_settings"]["seed"] == 5
    )


def test_eval_and_report_take_folders_of_seeds(train, capsys):
    assert train("--seeds", "3", "--run-id", "a") == train("--seeds", "2", "--run-id", "b") == 0
    alone = [evaluated(capsys, f"results/a/seed{seed}")[1]["Basic"]["mean_reward"] for seed in (1, 2, 3)]

    status, result = evaluated(capsys, "results/a", "results/b", "--min-reward", "5")

    first, second = result["models"]
    assert status == 3 and statistics.median(alone) != statistics.fmean(alone)
    assert [each["Basic"]["mean_reward"] for each in first["seeds"].values()] == alone
    assert first["median"]["Basic"] == statistics.median(alone)
    assert second["difference"]["Basic"]["mean"] == pytest.approx(
        second["mean"]["Basic"]["mean"] - statistics.fmean(alone)
    )
    assert main(["report", "results/a"]) == 0
    assert all(f"seed{seed}" in Path("report.html").read_text("utf-8") for seed in (1, 2, 3))
    assert main(["eval", "results/a", "results/b/seed1", "--env", "builtin:Basic"]) == 1
    assert str(Path("results/a/seed1")) in capsys.readouterr().err
