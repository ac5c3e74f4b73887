"""Traffic and demonstrations that the real plugin wrote."""

import json
import socket
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.demos.load import load_demonstrations
from sparring.engines.catalog import open_env
from sparring.engines.godot.spaces import read_policies
from sparring.processes import free_ports
from sparring.steps import TERMINATED, Actions
from tests.fake_godot import write_game
from tests.reference_data import reference
from tests.tiny_games import quick_settings


@contextmanager
def replayed(name):
    """Yields the game, the steps that the file has, and the messages that the trainer has sent."""
    lines = map(json.loads, reference(f"godot/{name}.jsonl").read_bytes().splitlines())
    answers = [each["text"].encode() for each in lines if each["from"] == "game"]
    (port,), sent = free_ports(1), []

    def answer():
        with socket.create_connection(("127.0.0.1", port)) as stream, stream.makefile("rb") as incoming:
            waiting = iter(answers)
            while header := incoming.read(4):
                sent.append(json.loads(incoming.read(int.from_bytes(header, "little"))))
                if sent[-1]["type"] not in ("handshake", "close"):
                    stream.sendall(len(text := next(waiting)).to_bytes(4, "little") + text)

    settings = load_settings({"env_settings": {"env_path": "godot:", "env_kwargs": {"editor_port": port}}})
    with closing(open_env(settings, 0, None)) as env:
        (game := threading.Thread(target=answer)).start()
        yield env, [each for each in map(json.loads, answers) if each["type"] == "step"], sent
    game.join()


def test_two_policies_with_an_image_and_an_ending():
    with replayed("tiny-odd") as (env, steps, sent):
        first = env.reset()
        actions = dict.fromkeys(env.behaviors, Actions(np.float32([[0.25]]), np.array([[2]])))
        reports = [env.step(actions) for _ in range(7)]

    assert sent[0] == {"type": "handshake", "major_version": "0", "minor_version": "7"} and sent[-1] == {
        "type": "close"
    }
    assert sent[4] == {"type": "action", "action": [{"push": [0.25], "gear": 2}] * 2}
    assert list(first.steps) == ["shared_policy", "other"]
    (image,) = first.steps["other"].observations[1]
    assert image.shape == (3, 2, 3) and image[:, 0, 1].tolist() == [255, 128, 1] and image.sum() == 384
    ended = reports[-1].steps["shared_policy"]
    assert (ended.ending.tolist(), ended.reward.tolist()) == ([TERMINATED, 0], pytest.approx([0.992, 0]))
    np.testing.assert_allclose(ended.observations[0][1], steps[7]["obs"][0]["obs"])


def test_an_old_plugin_has_one_space_for_all():
    with replayed("ballchase") as (env, steps, _):
        env.reset()
        report = env.step({"shared_policy": Actions(np.zeros((16, 2), np.float32), np.zeros((16, 0), int))})

    np.testing.assert_allclose(
        report.steps["shared_policy"].observations[0][-16:], [each["obs"] for each in steps[1]["obs"]], 1e-6
    )


def test_a_camera_that_declares_rgb_sends_rgba_or_headless_nothing():
    def read(name):
        lines = map(json.loads, reference(f"godot/{name}.jsonl").read_bytes().splitlines())
        info, first, *_ = (json.loads(each["text"]) for each in lines if each["from"] == "game")
        (policy,) = read_policies(info, ["turn", "move"])
        assert [leaf.name for leaf in policy.spec.actions] == ["turn", "move"]
        return policy.read(first["obs"])[0]

    images = read("camera")

    assert images.shape == (16, 3, 36, 36) and (images[0, :, 0, :10] == 0x4D).all()
    with pytest.raises(sparring.SparringError, match="xvfb-run"):
        read("camera-headless")


def spec_of(observed, **actions):
    info = {
        "type": "env_info",
        "n_agents": 1,
        "observation_space": {"obs": {"size": [observed], "space": "box"}},
    }
    kinds = {
        name: {"size": abs(size), "action_type": "discrete" if size < 0 else "continuous"}
        for name, size in actions.items()
    }
    return read_policies(info | {"action_space": kinds}, [])[0].spec


def test_the_plugins_demonstration_is_a_table():
    table = load_demonstrations(reference("godot/demo.json"), live=spec_of(2, push=1, gear=-3)).table

    rows = table.transitions()
    assert (len(rows), len(set(table.agent))) == (30, 8) and (table.discrete[rows] == 1).all()
    np.testing.assert_array_equal(
        table.continuous[rows, 0], -np.sign(table.observations[0][table.first_rows(), 0])[table.agent[rows]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[[[0, 0], [0, 0]], [[0.5, 1]]]", "is not as Godot's plugin records it"),
        ("[[[[0, null], [0, 0]], [[0.5, 1]]]]", r"demo.json\[0\]\[0\]\[0\]\[1\]"),
        ("[[[[0, 0]], [[0.5, 1]]]]", "needs 2 observations"),
        ("[[[[0], [0]], [[0.5, 1]]]]", "observation of 1 numbers, but the game's has 2"),
        ("[[[[0, 0], [0, 0]], [[1, 0.5]]]]", "0.5 as a discrete action"),
        ("[]", "Record for longer"),
    ],
)
def test_a_demonstration_that_does_not_fit_is_named(tmp_path, text, message):
    (file := tmp_path / "demo.json").write_text(text, encoding="utf-8-sig")

    with pytest.raises(sparring.SparringError, match=message):
        load_demonstrations(file, live=spec_of(2, push=1, gear=-3))


def test_demonstrations_are_imitated_cloned_and_inspected(tmp_path, capsys):
    places = np.random.default_rng(0).uniform(-1, 1, (40, 11, 2))
    (file := tmp_path / "demo.json").write_text(
        json.dumps([[each.tolist(), (-np.sign(each[:-1])).tolist()] for each in places]), "utf-8"
    )
    game, imitate = (
        write_game(tmp_path, "--scene=honest", "--agents=32"),
        ["imitate", str(file), f"--results-dir={tmp_path}", "--seed=0"],
    )
    cloning = quick_settings(
        1500,
        copies=1,
        behavioral_cloning={"demo_path": str(tmp_path)},
        reward_signals={"gail": {"demo_path": str(file)}},
    )

    assert main(imitate) == 1 and "Name its game" in capsys.readouterr().err
    assert main([*imitate, "--env", game]) == 0 and main(["inspect", str(file)]) == 0
    cloned = sparring.train(game, cloning, results_dir=tmp_path, run_id="cloned", seed=0, verbose=False)

    assert "400" in capsys.readouterr().out.partition("pairs")[2]
    players = "baseline:random", tmp_path / "ppo/shared_policy.onnx", cloned.folder
    random, *learned = (
        sparring.evaluate(each, game, episodes=300, seed=0, deterministic=True)["shared_policy"]
        for each in players
    )
    assert all(each.mean_reward > random.mean_reward + 2 for each in learned)
