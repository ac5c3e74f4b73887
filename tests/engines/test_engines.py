import pytest

from sparring.engines import advice as engines


@pytest.mark.parametrize(
    ("env_path", "engine"),
    [
        (None, engines.UNITY),
        (r"C:\Games\My Game.exe", engines.UNITY),
        ("gym", engines.UNITY),
        ("gym:<factory>", engines.GYMNASIUM),
        ("pettingzoo:mpe2.simple_spread_v3", engines.PETTINGZOO),
        ("sc2:MoveToBeacon", engines.STARCRAFT),
        ("builtin:MoveToBeacon", engines.STARCRAFT),
        ("builtin:3DBall", engines.BUILT_IN),
    ],
)
def test_the_value_of_env_names_the_engine(env_path, engine):
    assert engines.engine_of(env_path) is engine
