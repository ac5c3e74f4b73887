"""No two copies of a game, and no two sittings of a run, draw the same environment parameters."""

import os
import struct
from types import SimpleNamespace

import pytest

import sparring
from sparring.config.parameters import Uniform
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.distributed.cluster.worker import Worker
from sparring.engines.unity import env as unity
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


def test_no_ray_worker_gets_the_stream_of_another_workers_other_parameter():
    given = []
    orders = SimpleNamespace(parameters={"mass": Uniform(seed=1), "wind": Uniform(seed=2)})

    for seed in (1, 2):
        Worker(SimpleNamespace(seed=seed), None)._obey(SimpleNamespace(set_parameters=given.append), orders)

    assert len({sampler.seed for each in given for sampler in each.values()}) == 4


def test_each_unity_player_and_each_restart_gets_a_seed_of_its_own(monkeypatch, tmp_path):
    for name in ("find_player", "Player", "Server", "end_games"):
        monkeypatch.setattr(unity, name, lambda *_, **__: type("Idle", (), {})())
    settings = EnvSettings(env_path="game", num_envs=2)
    env = unity.UnityEnv(settings, EngineSettings(), seed=0, log_folder=tmp_path)
    env.set_parameters({"wind": Uniform(seed=7)})
    env._restart_times[0].append(0.0)
    env._launch(0)

    messages = [game.conversation.reset().partition(b"wind")[2] for game in env._games.values()]

    seeds = [struct.unpack_from("<ii", each)[1] for each in messages]
    assert seeds[0] == 7 and len(set(seeds)) == 3
