"""Training, scoring and failing, against the fake Godot game."""

import ast
import json
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import sparring
import sparring.engines.godot
import sparring.extend
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.engines.catalog import open_env
from sparring.engines.godot.spaces import read_policies
from sparring.processes import free_ports
from sparring.steps import TRUNCATED, Actions
from tests.fake_godot import write_game
from tests.fake_godot.game import BOX, Point, play
from tests.programs import write_program
from tests.tiny_games import quick_settings


def train(game, folder, steps=200, copies=1, env=None, **options):
    settings = quick_settings(steps, copies=copies)
    settings["env_settings"] |= env or {}
    return sparring.train(game, settings, results_dir=folder, seed=0, verbose=False, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("godot")
    game = write_game(folder, "--scene=both", "--agents=32", f"--log={folder / 'starts'}")
    return game, train(game, folder, 6000, copies=2), folder / "starts"


def test_the_engine_needs_only_public_names():
    public = {getattr(sparring.extend, name) for name in sparring.extend.__all__}
    for file in Path(sparring.engines.godot.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("sparring")
                and "godot" not in node.module
            ):
                module = __import__(node.module, fromlist=["_"])
                assert {
                    getattr(module, each.name) for each in node.names if each.name != "Array"
                } <= public, file


def test_two_policies_learn_hybrid_actions_and_a_camera_in_two_games(trained):
    game, run, starts = trained

    scores = sparring.evaluate(run.folder, game, seed=1, deterministic=True)

    assert scores["shared_policy"].mean_reward > 0.9 and scores["eye"].mean_reward > 0.95
    assert scores["shared_policy"].max_reward <= 1  # The stale reward after a reset is not counted.
    assert scores["eye"].info == {"is_success": scores["eye"].mean_reward}
    first, *_, last = map(json.loads, starts.read_text("utf-8").splitlines())
    assert first[:3] == ["--fixed-fps", "60", "--headless"] and "--headless" not in last
    assert "--disable-vsync" in last


def test_a_run_resumes_and_the_loaders_limits_are_said_at_the_start(trained, caplog):
    game, run, _ = trained

    again = train(game, run.folder.parent, 6100, resume=True)

    assert min(again.steps.values()) > 6100
    assert "eye will train, but the plugin's ONNX loader cannot run images" in caplog.text
    assert "shared_policy will train" not in caplog.text


def test_with_no_config_an_old_plugins_game_is_learned_shrunk_and_put_in_tiers(tmp_path, capsys):
    game = ["--env", write_game(tmp_path, "--old", "--agents=40"), "--seed=0"]
    run, small = str(tmp_path / "ppo"), tmp_path / "small.onnx"

    def score(model):
        capsys.readouterr()
        assert main(["eval", str(model), *game, "--json", "--episodes=400"]) == 0
        return json.loads(capsys.readouterr().out)["shared_policy"]["mean_reward"]

    assert main(["train", *game, f"--results-dir={tmp_path}", "--max-steps=5000"]) == 0
    assert "sorts the actions' names" in capsys.readouterr().out
    assert (
        main(["distill", f"{run}/shared_policy.onnx", *game, "--max-kb=4", "--steps=3000", "-o", str(small)])
        == 0
    )
    assert main(["tiers", run, *game, "-o", str(tmp_path), "--names", "half", "whole"]) == 0

    floor, half, whole = map(score, ["baseline:random", tmp_path / "half.onnx", tmp_path / "whole.onnx"])
    assert min(score(f"{run}/shared_policy.onnx"), score(small)) > 0.9
    assert (half - floor) / (whole - floor) == pytest.approx(0.5, abs=0.1) and (tmp_path / "half.gd").exists()


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_game_that_fails_is_restarted_within_the_limits(tmp_path, caplog, fault):
    game = write_game(tmp_path, f"--fault={fault}", "--after=40")

    with pytest.raises(sparring.SparringError, match="It is not restarted: --restarts-rate-limit-n"):
        train(game, tmp_path, 1000, env={"timeout_wait": 2 if fault == "hang" else 60})

    assert caplog.text.count("Restarting it") == 1 and (tmp_path / "ppo/shared_policy.onnx").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("garbage", "sent b'{nope', where a JSON object of the type 'step' was due"),
        ("huge", "announced a message of 2,147,483,647 bytes"),
        ("short", r"sent \[\] as 'obs', for 4 controllers"),
        ("vector", "'obs' of 'shared_policy' should have 1 numbers, but is .*x, y and z"),
        ("key", "'obs' of 'shared_policy' is missing"),
        ("choice", "'shown' of 'shared_policy' is 3. Give 0 to 2"),
        ("reward", "Return one value from get_reward"),
    ],
)
def test_a_bad_message_is_named_and_the_run_is_saved(tmp_path, fault, message):
    with pytest.raises(sparring.SparringError, match=message):
        train(write_game(tmp_path, f"--fault={fault}"), tmp_path)

    assert (tmp_path / "ppo/shared_policy/checkpoint.pt").exists()


def test_nan_costs_only_its_episodes(tmp_path, caplog):
    assert train(write_game(tmp_path, "--fault=nan"), tmp_path).steps["shared_policy"] > 200
    assert "is nan" in caplog.text


def test_a_game_that_cannot_start_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("GODOT", "no-such-engine")
    (tmp_path / "project.godot").touch()
    camera = write_game(tmp_path / "camera", "--scene=both")

    for game, settings, message in [
        (f"godot:{tmp_path / 'nothing'}", {}, "There is no Godot game at"),
        (f"godot:{tmp_path}", {}, "There is no program 'no-such-engine'"),
        (write_game(tmp_path, "--fault=absent"), {}, "(?s)exited with status 1.*SCRIPT ERROR: no Sync"),
        (
            camera,
            {"engine_settings": {"no_graphics": True}},
            "is null, as an image is when nothing is rendered",
        ),
        (camera, {"environment_parameters": {"level": 2}}, "cannot pass the environment parameter 'level'"),
    ]:
        with pytest.raises(sparring.SparringError, match=message):
            sparring.evaluate("baseline:random", game, settings)


def test_an_import_that_was_interrupted_is_done_again(tmp_path, monkeypatch):
    engine, starts = tmp_path / ("godot.exe" if sys.platform == "win32" else "godot"), tmp_path / "starts"
    write_program(engine, "tests.fake_godot", after=["--fault=absent", f"--log={starts}"])
    monkeypatch.setenv("GODOT", str(engine))
    (project := tmp_path / "my gäme").mkdir()
    (project / "project.godot").touch()

    def interrupt_the_editor(*_, **__):
        (project / ".godot/global_script_class_cache.cfg").touch()
        raise KeyboardInterrupt

    settings = load_settings({"env_settings": {"env_path": f"godot:{project}"}})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sparring.engines.godot.programs.ChildProgram", interrupt_the_editor)
        open_env(settings, 0, None)
    for _ in range(2):
        with pytest.raises(sparring.SparringError, match="no Sync"):
            sparring.evaluate("baseline:random", f"godot:{project}")

    assert ["--import" in line for line in starts.read_text("utf-8").splitlines()] == [True, False, False]


def test_a_project_that_cannot_be_written_to_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("GODOT", sys.executable)
    (tmp_path / "project.godot").touch()
    (tmp_path / ".godot").touch()  # Permissions would not stop an administrator.

    with pytest.raises(sparring.SparringError, match=r"Cannot import .* a folder that you can write to"):
        sparring.evaluate("baseline:random", f"godot:{tmp_path}")


def test_an_observations_key_that_may_have_lost_a_letter_is_named(caplog):
    spaces = {"observation_space": {"h he": BOX["obs"]}, "action_space": Point.actions}

    read_policies({"type": "env_info", "n_agents": 1} | spaces, [])

    assert "has the key 'h he'" in caplog.text


def test_the_editors_game_is_waited_for_and_its_stop_ends_the_run(tmp_path):
    (port,) = free_ports(1)

    def press_play():
        for _ in range(600):
            with suppress(ConnectionRefusedError):
                return play([f"--port={port}", "--fault=stop"])
            time.sleep(0.05)
        return None

    (editor := threading.Thread(target=press_play)).start()
    run = train("godot:", tmp_path, 10_000, env={"env_kwargs": {"editor_port": port}})
    editor.join()

    assert run.interrupted and run.steps == {"shared_policy": 4 * 29} and run.models
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(sparring.SparringError, match="Cannot listen"),
    ):
        train("godot:", tmp_path, env={"env_kwargs": {"editor_port": port}}, force=True)


def test_an_episode_that_never_ends_is_cut_off_and_teams_repeat(tmp_path):
    options = {"longest_episode": 3, "teams": [5, 7]}
    settings = load_settings(
        {"env_settings": {"env_path": write_game(tmp_path, "--scene=drift"), "env_kwargs": options}}
    )
    idle = {"shared_policy": Actions(np.zeros((4, 2), np.float32), np.zeros((4, 0), int))}

    with closing(open_env(settings, 0, None)) as env:
        reports = [env.reset(), *(env.step(idle) for _ in range(3))]

    assert [each.steps["shared_policy"].ending.tolist() for each in reports] == [[0] * 4] * 3 + [
        [TRUNCATED] * 4 + [0] * 4
    ]
    assert reports[0].steps["shared_policy"].team.tolist() == [5, 7, 5, 7]


@pytest.mark.parametrize("scene", ["drift", "honest"])
def test_the_doctor_names_silent_restarts_in_godots_terms(tmp_path, monkeypatch, capsys, scene):
    monkeypatch.chdir(tmp_path)

    main(["doctor", "--env", write_game(tmp_path, f"--scene={scene}", "--agents=16"), "--json", "--seed=0"])

    fixes = {each["code"]: each["fix"] for each in json.loads(capsys.readouterr().out)["findings"]}
    assert ("reset_after" in fixes.get("silent-restart", "")) == (scene == "drift")


@pytest.mark.parametrize("copies", [1, 2])
def test_no_score_counts_the_episodes_whose_start_a_reset_has_hidden(copies, tmp_path):
    game, settings = write_game(tmp_path, "--scene=honest"), {"env_settings": {"num_envs": copies}}

    (score,) = sparring.evaluate("baseline:random", game, settings=settings, episodes=10, seed=0).values()

    assert (score.episodes, score.mean_length) == (10, 20)
