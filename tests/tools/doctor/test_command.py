from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.engines.catalog import as_engine
from sparring.tools.doctor import examine, play
from tests.broken_games import Fetch

FETCH = "gym:tests.broken_games:Fetch-v0"


def test_the_baseline_is_that_of_a_plain_loop(doctor):
    game, rng, returns = Fetch(), np.random.default_rng(0), []
    for seed in range(2000):
        game.reset(seed=seed)
        returns.append(0.0)
        ended = late = False
        while not (ended or late):
            _, reward, ended, late, _ = game.step(rng.integers(3))
            returns[-1] += reward

    baseline = doctor(FETCH).result["random"]["Fetch-v0"]

    assert baseline["standard_error"] == pytest.approx(np.std(returns) / baseline["episodes"] ** 0.5, rel=0.1)
    assert baseline["mean_reward"] == pytest.approx(np.mean(returns), abs=3 * baseline["standard_error"])


@pytest.mark.long
def test_an_agent_learns_with_the_written_config(doctor):
    visit = doctor(FETCH)
    settings = load_settings(Path(visit.result["config"])).model_dump(exclude_unset=True)
    settings["behaviors"]["Fetch-v0"]["max_steps"] = 6000

    result = sparring.train(FETCH, settings, seed=1, verbose=False)

    assert visit.result["random"]["Fetch-v0"]["mean_reward"] < 0.2
    assert result.rewards["Fetch-v0"] > 0.85


def test_no_file_is_overwritten(doctor, tmp_path, capsys):
    (mine := tmp_path / "starting-config.yaml").write_text("mine")

    written = [doctor("builtin:Drawbridge").result["config"] for _ in range(2)]
    status = main(["doctor", "--env", "builtin:Drawbridge", "-o", str(mine)])

    assert written == ["starting-config-2.yaml"] * 2 and mine.read_text() == "mine"
    assert status == 2 and "is not overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "builtin:Basik"], "Did you mean builtin:Basic"),
        (["absent.yaml", "--env", "builtin:Basic"], "absent.yaml"),
        (["other.yaml", "--env", "builtin:Basic"], "The game has a behavior 'Basic'"),
        (["--env", "builtin:Basic", "-o", "no/such.yaml"], "there is no folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("other.yaml").write_text("behaviors: {Other: {}}")

    assert main(["doctor", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["other.yaml"]


@pytest.mark.parametrize("seconds_a_step", [0.5, 8])
def test_a_slow_game_is_left_in_time_and_not_blamed_for_what_was_not_seen(monkeypatch, seconds_a_step):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(play, "time", clock)
    monkeypatch.setattr(examine, "time", clock)

    class Slow(Fetch):
        def step(self, action):
            clock.now += seconds_a_step
            return super().step(action)

    diagnosis = examine.examine(
        load_settings(None), 45, keep_settings=False, engine=as_engine(lambda: Slow("pays nothing"))
    )

    assert 25 < clock.now <= 45
    assert [finding.code for finding in diagnosis.findings] == ["too-little-seen"]


def test_the_command_prints_evidence_and_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("plain.yaml").write_text("default_settings: {}")

    status = main(["doctor", "plain.yaml", "--env", "builtin:Sumo", "--seed", "1"])

    printed = capsys.readouterr().out
    assert status == 1
    for text in (
        "FAULT (teams-without-self-play, Sumo)",
        "Evidence: Its teams",
        "Fix: ",
        "Random play, Sumo",
    ):
        assert text in printed
