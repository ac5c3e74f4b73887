import pytest

from sparring.config.games import engine_of
from sparring.config.load import load_settings
from sparring.engines.catalog import open_env
from sparring.errors import ConfigError


@pytest.mark.parametrize(
    ("env_path", "kind", "name"),
    [
        (None, "UnityEngine", ""),
        (r"C:\Games\My Game.exe", "UnityEngine", r"C:\Games\My Game.exe"),
        ("builds/12:30/game", "UnityEngine", "builds/12:30/game"),
        ("gym", "UnityEngine", "gym"),
        ("gym:<factory>", "GymEngine", "<factory>"),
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
