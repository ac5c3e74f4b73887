import json

import pytest

import sparring
from sparring.cli.main import main
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.tiny_games import quick_settings


@pytest.fixture(scope="module")
def dash(tmp_path_factory):
    """A player whose rewards are 0.5 plus a tenth of the time scale, and a run at time scale 8."""
    folder = tmp_path_factory.mktemp("dash")
    settings = quick_settings(1) | {
        "env_settings": {"env_args": ["--scene=dash"], "base_port": free_ports()},
        "engine_settings": {"time_scale": 8},
    }
    player = write_player(folder)
    return player, sparring.train(player, settings, results_dir=folder, verbose=False)


def real_time(model, player, *flags):
    game = [f"--env={player}", f"--base-port={free_ports()}", "--seed=1", "--env-args", "--scene=dash"]
    return main(["eval", str(model), "--real-time", *flags, *game])


def test_a_game_that_depends_on_the_time_scale_is_found_out_and_fails_the_least_reward(dash, capsys):
    player, run = dash

    assert real_time(run.folder, player, "--json", "--min-reward=1") == 3

    output, log = capsys.readouterr()
    result = json.loads(output)
    assert result["time_scale"] == 8
    assert result["scores"]["Dash"]["mean_reward"] == pytest.approx(1.3, abs=0.1)
    assert result["real_time"]["Dash"]["mean_reward"] == pytest.approx(0.6, abs=0.1)
    assert "players will not see what was trained" in log and "'Dash' at time scale 1 has a mean" in log


def test_scores_that_agree_raise_no_warning(dash, capsys):
    player, run = dash

    assert real_time(run.models["Dash"], player, "--time-scale=1.05") == 0

    output, log = capsys.readouterr()
    assert "At time scale 1.05" in output and "no clear difference" in output and "WARNING" not in log


def test_it_is_the_exported_file_that_plays(dash, capsys):
    player, run = dash
    (exported,) = (run.folder / "Dash").glob("*.onnx")
    exported.unlink()

    assert real_time(exported.with_suffix(".pt"), player) == 1
    assert "has no exported model" in capsys.readouterr().err


def test_it_is_refused_where_there_is_no_second_speed(dash, capsys):
    player, run = dash

    assert real_time(run.folder, player, "--time-scale=1") == 2
    assert main(["eval", str(run.folder), "--real-time", "--env=builtin:Basic"]) == 2
    assert "builtin:Basic has no time scale" in capsys.readouterr().err
