"""Whole runs against the fake Editor."""

import logging
import signal

import pytest

import sparring
from sparring.config.load import load_settings
from sparring.engines.unity.env import UnityEnv
from sparring.run import run_training
from sparring.training.behavior import BehaviorTrainer
from tests.fake_unity.client import free_ports
from tests.fake_unity.editor import stopping


@pytest.mark.parametrize(("then", "steps"), [("play", 204), ("ctrl-c", 60), ("nothing", 60)])
def test_a_run_is_saved_whatever_follows_stop(then, steps, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "sparring")
    port, await_play = free_ports(), UnityEnv._await_play

    def after_stop(env, stopped):
        await_play(env, stopped)
        if then == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        if then == "nothing":
            next(iter(env._games.values())).deadline = 0

    monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port)
    monkeypatch.setattr(UnityEnv, "_await_play", after_stop)
    behavior = {"max_steps": 200, "hyperparameters": {"batch_size": 32, "buffer_size": 96}}
    settings = load_settings({"default_settings": behavior, "checkpoint_settings": {"results_dir": tmp_path}})

    with stopping(port, [5], caplog, come_back=then == "play"):  # 5 exchanges of 12 agents
        result = run_training(settings, live=False)

    assert (result.steps, result.interrupted) == ({"Balance": steps}, then != "play")
    assert (result.folder / "Balance" / f"Balance-{steps}.pt").exists()


def test_learning_while_the_game_steps_changes_no_bit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port := free_ports())
    events, learn, send = [], BehaviorTrainer.learn, UnityEnv.send
    monkeypatch.setattr(BehaviorTrainer, "learn", lambda *given: (events.append("learn"), learn(*given)))
    monkeypatch.setattr(UnityEnv, "send", lambda *given: (events.append("send"), send(*given)))
    behavior = {
        "trainer_type": "sac",
        "max_steps": 200,
        "hyperparameters": {"batch_size": 16, "steps_per_update": 12},
    }

    def train(run_id):
        events.clear()
        with stopping(port, [], caplog):
            run = sparring.train(
                None, {"default_settings": behavior}, results_dir=tmp_path, run_id=run_id, seed=1
            )
        return events[:2], run.models["Balance"].read_bytes()

    order, model = train("meanwhile")
    monkeypatch.setattr("sparring.training.loop.is_remote", lambda _: False)

    assert order == ["send", "learn"]
    assert train("in-turn") == (["learn", "send"], model)
