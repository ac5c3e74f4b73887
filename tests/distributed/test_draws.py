"""No two copies of a game, and no two sittings of a run, draw the same environment parameters."""

import logging
import os
import struct
from contextlib import closing

import pytest

import sparring
from sparring.config.parameters import UniformSampler
from sparring.config.settings import EngineSettings, EnvSettings, RunSettings
from sparring.distributed.messages import Request, WorkerJob
from sparring.distributed.worker import Worker
from sparring.engines.catalog import as_engine
from sparring.engines.unity import env as unity
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import Patience, quick_settings

WIND = {"wind": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0, "max_value": 1}}}


class Diary(Patience):
    """Writes each episode's wind into a file of its process."""

    wind = 0.0

    def __init__(self, folder):
        super().__init__()
        self.file = folder / f"{os.getpid()}.winds"

    def reset(self, *, seed=None, options=None):
        with self.file.open("a", encoding="utf-8") as file:
            print(self.wind, file=file)
        return super().reset()


def winds(folder):
    return [each.read_text(encoding="utf-8").split() for each in folder.glob("*.winds")]


@pytest.mark.long
def test_each_a3c_worker_draws_its_own_values(tmp_path):
    behavior = {"trainer_type": "a3c", "max_steps": 10_000, "network_settings": {"hidden_units": 8}}
    settings = {"default_settings": behavior, "environment_parameters": WIND}

    sparring.train(lambda: Diary(tmp_path), settings, results_dir=tmp_path, seed=1, verbose=False)

    first, second = winds(tmp_path)
    assert not set(first) & set(second)


def test_a_resumed_run_does_not_repeat_the_draws_of_its_start(tmp_path):
    for steps in (50, 100):
        settings = quick_settings(steps) | {"environment_parameters": WIND}
        options = {"results_dir": tmp_path, "seed": 1, "verbose": False, "resume": steps > 50}
        sparring.train(lambda: Diary(tmp_path), settings, **options)

    (drawn,) = winds(tmp_path)
    assert len(set(drawn)) == len(drawn) > 100


def test_no_worker_gets_the_stream_of_another_workers_other_parameter(tmp_path):
    games = [ShapedGame(Side("Lone", HYBRID)) for _ in range(2)]
    request = Request(
        {}, {}, None, {}, {"mass": UniformSampler(seed=1), "wind": UniformSampler(seed=2)}, resets=0
    )

    for seed, game in enumerate(games, 1):
        job = WorkerJob(RunSettings(), as_engine(game), {}, seed, tmp_path / "logs/worker", logging.INFO)
        with closing(Worker(job, build_behavior=None)) as worker:
            worker.play(request)

    assert len({sampler.seed for game in games for sampler in game.parameters[0][1].values()}) == 4


def test_each_unity_player_and_each_restart_gets_a_seed_of_its_own(monkeypatch, tmp_path):
    for name in ("find_player", "start_player", "Server", "end_games"):
        monkeypatch.setattr(unity, name, lambda *_, **__: type("Idle", (), {})())
    settings = EnvSettings(env_path="game", num_envs=2)
    env = unity.UnityEnv(settings, EngineSettings(), seed=0, log_folder=tmp_path)
    env.set_parameters({"wind": UniformSampler(seed=7)})
    env._restart_times[0].append(0.0)
    env._launch(0)

    messages = [game.conversation.reset().partition(b"wind")[2] for game in env._games.values()]

    seeds = [struct.unpack_from("<ii", each)[1] for each in messages]
    assert seeds[0] == 7 and len(set(seeds)) == 3
