"""Checkpoints of format version 1 resume with their episodes. `tests/released` has more of them.

`version_1.zip` holds two runs of commit e1ee1d0, with what those lack: StarCraft's two behaviors, stopped
while a game sits out a turn, and cloning, under a lesson that waits for a statistic.
"""

import logging
import zipfile
from pathlib import Path

import pytest
import torch
import yaml

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


@pytest.mark.parametrize("run", ["starcraft", "cloning"])
def test_the_episodes_of_version_1_go_on(run, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "sparring")
    with zipfile.ZipFile(Path(__file__).with_name("version_1.zip")) as stored:
        stored.extractall()
    path = min(Path(run).glob("*/checkpoint.pt"))
    then = read_checkpoint(path)
    settings = yaml.safe_load(Path(run, "configuration.yaml").read_bytes())
    settings["default_settings"]["max_steps"] = then.step + 70

    sparring.train(None, settings, results_dir=".", resume=True, verbose=False)

    assert "The episodes that were under way go on." in caplog.messages
    before, after = (
        each.rollout["collectors"][then.behavior]["table"] for each in (then, read_checkpoint(path))
    )
    assert after["exchanges"] > before["exchanges"]  # New episodes would not have come as far.
    assert torch.load(path, weights_only=True)["version"] == 2


def test_the_open_rows_of_a_replay_are_found_again():
    state = read_checkpoint(RELEASED / "sac/3DBall/checkpoint.pt").rollout["algorithms"]["3DBall"]["replay"]
    ring = torch.load(RELEASED / "sac/3DBall/last_replay_buffer.pt", weights_only=True)["columns"]

    rows = {
        agent: (number - 1) % len(ring["agent"]) for agent, number in state["open_rows"]["by_agent"].items()
    }

    assert len(rows) == 12
    assert all((ring["agent"][row], ring["successor"][row]) == (agent, -1) for agent, row in rows.items())


def test_episodes_in_an_unknown_layout_cost_nothing_else(tmp_path):
    saved = torch.load(RELEASED / "sac/3DBall/checkpoint.pt", weights_only=True)
    del saved["moment"]["parts"][1]["turn"]
    torch.save(saved, tmp_path / "odd.pt")

    checkpoint = read_checkpoint(tmp_path / "odd.pt")

    assert checkpoint.step == saved["step"] and "layout" in checkpoint.rollout["missing"]
