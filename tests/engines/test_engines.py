import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import sparring
from sparring.config.games import engine_of
from sparring.config.load import load_settings
from sparring.config.parameters import UniformSampler
from sparring.config.registry import ENGINES
from sparring.engines.base import Engine, can_save
from sparring.engines.catalog import as_engine, open_env
from sparring.errors import ConfigError, SparringError
from sparring.steps import DECIDING, TERMINATED, Actions
from tests.engines.own_games import Echo, EchoEngine
from tests.engines.python.zoo_games import Relay
from tests.tiny_games import quick_settings

OWN = "tests.engines.own_games"


@pytest.mark.parametrize(
    ("env_path", "kind", "name"),
    [
        (None, "UnityEngine", ""),
        (r"C:\Games\My Game.exe", "UnityEngine", r"C:\Games\My Game.exe"),
        ("builds/12:30/game", "UnityEngine", "builds/12:30/game"),
        ("gym", "UnityEngine", "gym"),
        ("gym:<factory>", "GivenEngine", "<factory>"),
        ("pettingzoo:mpe2.simple_spread_v3", "PettingZooEngine", "mpe2.simple_spread_v3"),
        ("sc2:MoveToBeacon", "StarCraftEngine", "MoveToBeacon"),
        ("builtin:MoveToBeacon", "MiniGameEngine", "MoveToBeacon"),
        ("builtin:3DBall", "BuiltinEngine", "3DBall"),
    ],
)
def test_the_value_of_env_names_the_engine_and_its_game(env_path, kind, name):
    engine = engine_of(env_path)

    assert (type(engine).__name__, engine.name, engine.env_path) == (kind, name, env_path)


def test_a_game_that_was_given_in_python_cannot_be_opened_by_its_stored_name():
    with pytest.raises(ConfigError, match="given in Python"):
        open_env(load_settings({"env_settings": {"env_path": "gym:<factory>"}}), 0, None)


def settings_for(env_path, **keys):
    return load_settings({"default_settings": {}, "env_settings": {"env_path": env_path, **keys}})


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such files.")
def test_a_player_with_a_colon_in_its_name_is_still_a_player(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my:game.x86_64").touch()

    assert engine_of("my:game").title == "a Unity game"


@pytest.mark.parametrize("name", ["", "level", r"C:\Games\a:b"])
def test_an_engine_of_the_users_is_found_again_by_the_name_that_is_stored(name):
    class Local(Engine):
        pass

    for kind in EchoEngine, Local:
        found = engine_of(kind(name).env_path)

        assert (type(found), found.name) == (kind, name)


def test_an_installed_engine_has_its_entry_points_name_as_a_prefix(tmp_path, monkeypatch):
    (info := tmp_path / "echo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: echo\nVersion: 1\n", encoding="utf-8")
    (info / "entry_points.txt").write_text(f"[sparring.engines]\necho = {OWN}:EchoEngine\n", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(ENGINES, "__dict__", {k: v for k, v in vars(ENGINES).items() if k != "_installed"})

    assert type(engine_of("Echo:cave")) is EchoEngine and EchoEngine("cave").env_path == "echo:cave"
    assert type(as_engine(EchoEngine)) is EchoEngine


@pytest.mark.parametrize(
    ("env_path", "keys", "message"),
    [
        ("gim:CartPole-v1", {}, r"no engine or module 'gim'. Did you mean 'gym'\?.* builtin:, sc2:"),
        ("unreal:game", {}, r"no engine or module 'unreal'.*module:Class"),
        (f"{OWN}:Missing", {}, r"has no attribute 'Missing'"),
        (f"{OWN}:Echo", {}, r"not a subclass of Engine"),
        (f"{OWN}:Engine", {}, r"Define open"),
        (f"{OWN}:Demanding", {}, r"Demanding\(''\) failed with TypeError.*constructor takes"),
        (f"{OWN}:Unsettled", {}, r"Settings is <class 'dict'>"),
        (f"{OWN}:Undecided", {}, r"default_config returned 'ppo'"),
        (f"{OWN}:Undecided:x", {}, r"default_config failed with ZeroDivisionError"),
        (f"{OWN}:Failing", {}, r"Failing failed in open: KeyError: 'level' \(.*own_games.py, line"),
        (f"{OWN}:EchoEngine", {"env_kwargs": {"ofset": 1}}, r"env_kwargs.ofset"),
        (f"{OWN}:EchoEngine", {"env_kwargs": {"offset": "far"}}, r"env_kwargs.offset"),
        (f"{OWN}:EchoEngine", {"env_args": ["-x"]}, r"env_args"),
    ],
)
def test_a_wrong_engine_or_option_is_explained(env_path, keys, message):
    with pytest.raises(SparringError, match=message):
        open_env(settings_for(env_path, **keys), 0, None)


@pytest.mark.parametrize("subprocesses", [False, True])
def test_each_copy_has_its_own_seed_port_ids_draws_and_actions(subprocesses):
    keys = {"num_envs": 3, "base_port": 7000, "env_kwargs": {"offset": 100}, "subprocesses": subprocesses}
    actions = {"Echo": Actions(np.zeros((3, 0), np.float32), np.array([[2], [0], [1]]))}

    with closing(open_env(settings_for(f"{OWN}:EchoEngine", **keys), 5, None)) as env:
        env.set_parameters({"wind": UniformSampler(seed=3)})
        env.reset()
        steps, last = env.step(actions).steps["Echo"], env.step(actions)

    seed, port, action, wind = steps.observations[0].T.tolist()
    assert (seed, port, action) == ([105, 106, 107], [7000, 7001, 7002], [2, 0, 1])
    assert wind[0] == 3 and len(set(wind)) == 3
    assert steps.agent.tolist() == [stat.agent for stat in last.stats] == [7 | n << 48 for n in range(3)]
    assert all((stat.value != os.getpid()) == subprocesses for stat in last.stats)


class Seeded(Echo):
    def __init__(self, seed=0):
        super().__init__(seed)


@pytest.mark.parametrize(
    ("factory", "env_kwargs", "seeds"),
    [
        (Seeded, {}, [5, 6]),
        (lambda seed: Echo(seed), {}, [5, 6]),
        (Seeded, {"seed": 9}, [9, 9]),
        (lambda seed=3: Echo(seed), {}, [3, 3]),
    ],
)
def test_a_native_class_or_a_function_that_requires_a_seed_gets_one_for_each_copy(factory, env_kwargs, seeds):
    settings = settings_for("gym:<factory>", num_envs=2, env_kwargs=env_kwargs)

    steps = open_env(settings, 5, None, as_engine(factory)).reset().steps["Echo"]

    assert steps.observations[0][:, 0].tolist() == seeds


def test_a_pettingzoo_game_that_is_given_in_python_takes_roles_for_its_agents():
    settings = settings_for("gym:<factory>", agents={"*": {"behavior": "Everyone"}})

    assert list(open_env(settings, 0, None, as_engine(Relay)).reset().steps) == ["Everyone"]
    with pytest.raises(ConfigError, match="agents is for PettingZoo games"):
        open_env(settings, 0, None, as_engine(Echo))


def test_a_pool_says_which_copy_restarted_and_which_agents_were_dropped():
    changes = iter(
        [lambda report: report, lambda report: replace(report, restarted=(0,), dropped={"Echo": [3]})]
    )
    engine = as_engine(lambda: Echo(change=next(changes)))

    report = open_env(settings_for(engine.env_path, num_envs=2), 0, None, engine).reset()

    assert (report.restarted, report.dropped) == ((1,), {"Echo": [3 | 1 << 48]})


def test_a_pool_is_saved_and_restored_if_its_copies_can_be():
    class Saved(Echo):
        def state_dict(self):
            return {"ticks": self.ticks}

        def load_state_dict(self, state):
            self.ticks = state["ticks"]

    settings = settings_for("gym:<factory>", num_envs=2)
    first, second, plain = (open_env(settings, 0, None, as_engine(kind)) for kind in (Saved, Saved, Echo))
    actions = {"Echo": Actions(np.zeros((2, 0), np.float32), np.zeros((2, 1), np.int64))}
    first.reset()
    first.step(actions)

    second.load_state_dict(first.state_dict())

    assert can_save(first) and not can_save(plain)
    assert second.step(actions).steps["Echo"].ending.tolist() == [TERMINATED, DECIDING] * 2


def test_the_copies_that_were_opened_are_closed_if_a_later_one_fails():
    opened = []

    class Scarce(Engine):
        def open(self, launch):
            if opened:
                raise OSError("no more licences")
            opened.append(Echo())
            return opened[0]

    with pytest.raises(SparringError, match="no more licences"):
        open_env(settings_for(Scarce().env_path, num_envs=2), 0, None)

    assert opened[0].closed


def test_a_native_env_that_the_user_has_created_trains_and_is_left_open(tmp_path):
    game = Echo()

    result = sparring.train(game, quick_settings(40, copies=1), results_dir=tmp_path, verbose=False)
    score = sparring.evaluate(result.models["Echo"], game, episodes=3)["Echo"]

    assert result.rewards == {"Echo": 2} and score.total.mean == 2 and not game.closed


def test_naming_an_engine_imports_neither_torch_nor_the_games_libraries():
    script = """
import sys
from sparring.config.games import engine_of
from sparring.extend import Engine, Env, Report
for name in None, "gym:a", "pettingzoo:a", "builtin:Basic", "builtin:MoveToBeacon", "sc2:a":
    engine_of(name).default_config()
print({"torch", "numba", "gymnasium", "grpc"} & set(sys.modules))
"""

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
