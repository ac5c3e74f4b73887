import sys

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.envs.registration import EnvSpec

from sparring.config.settings import EnvSettings, RunSettings
from sparring.engines.python.engine import GymEngine
from sparring.engines.python.open import open_gym, open_pettingzoo
from sparring.errors import ConfigError, GameError
from sparring.steps import DECIDING, TERMINATED
from tests.engines.python.games import Fixed, lives, only, opened, play


@pytest.fixture
def user_file(tmp_path, monkeypatch):
    """Writes `my_game.py` into the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield lambda text: (tmp_path / "my_game.py").write_text(text, encoding="utf-8")
    sys.modules.pop("my_game", None)
    gymnasium.registry.pop("Mine-v0", None)


def test_a_file_in_the_working_directory_registers_a_game_that_takes_env_kwargs(user_file):
    user_file("import gymnasium\ngymnasium.register('Mine-v0', 'tests.engines.python.games:Counter')")

    env = open_gym("my_game:Mine-v0", EnvSettings(env_kwargs={"length": 1}), seed=0)

    assert play(env, 1)[1].steps["Mine-v0"].ending.tolist() == [TERMINATED, DECIDING]


def test_a_failing_constructor_names_the_users_file_and_line(user_file):
    user_file("import gymnasium\ndef make():\n    return 1 / 0\ngymnasium.register('Mine-v0', make)")

    with pytest.raises(GameError, match=r"ZeroDivisionError.*my_game.py, line 3"):
        open_gym("my_game:Mine-v0", EnvSettings(), seed=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Cartpole-v1", {}, r"does not know 'Cartpole-v1'.*CartPole.*gym:MODULE:"),
        ("CartPole-v9", {}, r"does not know 'CartPole-v9'.*v1"),
        ("Pendulum-v0", {}, r"Pendulum-v1"),
        ("not an id!", {}, r"Malformed"),
        ("", {}, r"names no game"),
        ("tests.engines.python.games:VECTOR", {}, r"of the type gymnasium.spaces.box.Box"),
        ("no_such_module:Game-v0", {}, r"Cannot import 'no_such_module'"),
        ("Needy-v0", {}, r"package that is missing.*no_such_physics"),
        ("CartPole-v1", {"env_kwargs": {"lenght": 2}}, r"env_kwargs .*unexpected keyword argument 'lenght'"),
        ("CartPole-v1", {"agents": {"*": {"team": 1}}}, r"agents is for PettingZoo"),
        ("CartPole-v1", {"num_envs": 10**6}, r"limit of 32,768"),
    ],
)
def test_a_wrong_gym_name_or_setting_is_explained(name, settings, message, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Needy-v0", EnvSpec("Needy-v0", "no_such_physics:Game"))

    with pytest.raises(ConfigError, match=message):
        open_gym(name, EnvSettings(**settings), seed=0)


def test_a_factory_that_makes_no_game_is_refused():
    with pytest.raises(ConfigError, match=r"returned a builtins\.dict"):
        opened(dict)


@pytest.mark.parametrize(("name", "copies"), [("make", 2), ("Counter", 2), ("game", 1)])
def test_a_gym_name_may_end_in_a_function_a_class_or_a_game(user_file, name, copies):
    user_file("from tests.engines.python.games import Counter\ngame = Counter()\nmake = lambda: Counter()")

    assert (
        len(open_gym(f"my_game:{name}", EnvSettings(num_envs=2), seed=0).reset().steps["Counter"]) == copies
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_registered_id_counts_before_a_class_of_that_name(user_file):
    user_file(
        "import gymnasium\nfrom tests.engines.python.games import Counter as Mine\ngymnasium.register('Mine-v0', Mine)"
    )

    assert list(open_gym("my_game:Mine", EnvSettings(), seed=0).behaviors) == ["Mine"]


def test_a_factory_that_hands_out_one_game_cannot_make_several_copies():
    game = Fixed()

    with pytest.raises(ConfigError, match="same game each time"):
        opened(lambda: game, num_envs=2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pettingzoo.classic.tictactoe_v2", r"Did you mean 'pettingzoo.classic.tictactoe_v3'"),
        ("pettingzoo.classic", r"names nothing that creates a game"),
        ("tests.engines.python.games:nothing", r"has no attribute 'nothing'"),
    ],
)
def test_a_wrong_pettingzoo_name_is_explained(name, message):
    with pytest.raises(ConfigError, match=message):
        open_pettingzoo(name, EnvSettings(), seed=0)


@pytest.mark.filterwarnings("error::DeprecationWarning:pettingzoo", "error:The old environment creation API")
@pytest.mark.parametrize(
    ("name", "deciding"),
    [
        ("classic/tictactoe-v3", 1),
        ("classic/rps_v2", 2),
        ("pettingzoo.classic.rps_v2", 2),
        ("mpe2:mpe/simple_adversary-v3", 3),
    ],
)
def test_pettingzoos_games_open_by_id_or_module_in_parallel_if_they_can_and_without_a_warning(name, deciding):
    pytest.importorskip("mpe2" if "mpe2" in name else "pygame")

    assert sum(map(len, open_pettingzoo(name, EnvSettings(), seed=0).reset().steps.values())) == deciding


def test_a_file_registers_a_pettingzoo_game_and_a_wrong_id_is_explained(user_file, monkeypatch):
    if not hasattr(pettingzoo, "register"):
        pytest.skip("This PettingZoo has no registry.")
    for key in ("Relay-v0", "Needy-v0"):  # So that they are removed afterwards.
        monkeypatch.setitem(pettingzoo.aec_registry, key, None)
        del pettingzoo.aec_registry[key]
    user_file(
        "import pettingzoo\npettingzoo.register('aec', 'Relay-v0', 'tests.engines.python.zoo_games:Relay')\n"
        "pettingzoo.register('aec', 'Needy-v0', 'no_such_physics:Game')"
    )

    env = open_pettingzoo("my_game:Relay-v0", EnvSettings(env_kwargs={"turns": 1}), seed=0)

    assert len(only(play(env, 1)[1])) == 3 + 1
    with pytest.raises(ConfigError, match=r"package that is missing.*no_such_physics"):
        open_pettingzoo("Needy-v0", EnvSettings(), seed=0)
    with pytest.raises(ConfigError, match=r"Did you mean 'classic/tictactoe-v3'.*pettingzoo:MODULE:"):
        open_pettingzoo("classic/tictactoe-v2", EnvSettings(), seed=0)


def test_without_pettingzoo_the_extra_is_named_and_gymnasium_still_works(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)

    with pytest.raises(ConfigError, match="`pettingzoo` extra"):
        open_pettingzoo("mpe2.simple_v3", EnvSettings(), seed=0)
    assert len(only(opened(Fixed).reset())) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tic_tac_toe_masks_the_taken_squares_and_its_results_sum_to_zero():
    pytest.importorskip("pygame")
    env = open_pettingzoo("pettingzoo.classic.tictactoe_v3", EnvSettings(num_envs=4), seed=0)
    reports = play(env, 60)
    rows = [row for life in lives(reports, "player").values() for row in life]
    results = [reward for _, reward, ending, _ in rows if ending == TERMINATED]

    for board, _, ending, mask in rows:
        assert ending != DECIDING or mask == (np.reshape(board, (9, 2)).sum(axis=1) == 0).tolist()
    assert all(np.count_nonzero(only(report).ending == DECIDING) == 4 for report in reports)
    assert sum(results) == 0 < results.count(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_module_is_played_in_parallel_unless_its_turn_based_factory_is_named():
    pytest.importorskip("mpe2")

    def first_rows(name):
        report = open_pettingzoo(name, EnvSettings(env_kwargs={"N": 3}), seed=0).reset()
        return {behavior: len(steps) for behavior, steps in report.steps.items()}

    assert first_rows("mpe2.simple_adversary_v3") == {"adversary": 1, "agent": 3}
    assert first_rows("mpe2.simple_adversary_v3:env") == {"adversary": 1}


def test_the_default_config_is_valid_and_covers_any_behavior():
    settings = RunSettings.model_validate(GymEngine().default_config())

    assert settings.for_behavior("CartPole-v1").network_settings.normalize


def test_a_package_that_registers_its_namespace_by_an_entry_point_needs_no_call(
    user_file, tmp_path, monkeypatch
):
    user_file(
        "import gymnasium\ndef register():\n    gymnasium.register('Own/Mine-v0', 'tests.engines.python.games:Counter')"
    )
    (installed := tmp_path / "my_game-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my_game\nVersion: 1", encoding="utf-8")
    (installed / "entry_points.txt").write_text("[gymnasium.envs]\nOwn = my_game:register", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)

    try:
        assert list(open_gym("Own/Mine-v0", EnvSettings(), seed=0).behaviors) == ["Own/Mine-v0"]
    finally:
        gymnasium.registry.pop("Own/Mine-v0", None)
