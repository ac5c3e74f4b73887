"""A user's classes in the settings: given from Python, named as module:Class, or installed as entry points."""

import enum
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from sparring.config import registry
from sparring.config.behavior import BehaviorSettings
from sparring.config.load import load_settings, settings_yaml
from sparring.errors import CheckpointError, ConfigError
from sparring.extend import PPO

PLUGIN = """
    from sparring.extend import PPO, Algorithm, RewardSignal, Settings

    class Counting(Algorithm):
        class Hyperparameters(Settings):
            patience: int = 3

    class Careful(PPO):
        class Hyperparameters(PPO.Hyperparameters):
            care: float = 0.5

    class Bonus(RewardSignal):
        class Settings(RewardSignal.Settings):
            exponent: float = 0.5

    class Shapeless(Algorithm):
        Hyperparameters = dict
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """The module `plugin`, not yet imported."""
    (tmp_path / "plugin.py").write_text(textwrap.dedent(PLUGIN), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("plugin", None)


@pytest.fixture
def installed(plugin, tmp_path):
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n", encoding="utf-8")
    points = "[sparring.algorithms]\ncounting = plugin:Counting\nppo = plugin:Careful\n"
    points += "[sparring.reward_signals]\nbonus = plugin:Bonus\n"
    (info / "entry_points.txt").write_text(points, encoding="utf-8")
    forget_installed()
    yield
    forget_installed()


def forget_installed():
    for each in (registry.ALGORITHMS, registry.REWARD_SIGNALS):
        vars(each).pop("_installed", None)


def behavior(**written):
    return load_settings({"default_settings": written}).default_settings


def test_an_algorithm_validates_its_own_keys(plugin, refusal):
    own = behavior(trainer_type="plugin:Counting", hyperparameters={"patience": "7"})
    message = refusal("default_settings:\n  trainer_type: plugin:Counting\n  hyperparameters: {patiense: 7}")

    assert (own.algorithm.__name__, own.hyperparameters.patience) == ("Counting", 7)
    assert (
        message
        == "run.yaml:3: default_settings.hyperparameters.patiense: unknown key. Did you mean 'patience'?"
    )


def test_a_reward_signal_validates_its_own_keys(plugin, refusal):
    own = behavior(
        reward_signals={"novelty": {"module": "plugin:Bonus", "exponent": 2}, "bare": "plugin:Bonus"}
    )
    message = refusal("default_settings: {reward_signals: {novelty: {module: 'plugin:Bonus', exponent: x}}}")

    assert [each.exponent for each in own.reward_signals.values()] == [2, 0.5]
    assert "reward_signals.novelty.exponent: expected a number" in message


def test_a_class_from_python_is_stored_by_name_and_found_again():
    class Local(PPO):
        pass

    assert behavior(trainer_type=PPO).trainer_type == "ppo"
    assert BehaviorSettings.model_validate(behavior(trainer_type=Local).model_dump()).algorithm is Local
    assert [*load_settings({"default_settings": {"trainer_type": Local}}).user_classes().values()] == [Local]


def test_entry_points_add_names_and_replace_none(installed):
    own = behavior(trainer_type="Counting", reward_signals={"bonus": {"exponent": 3}})

    assert (own.trainer_type, own.algorithm.__name__) == ("counting", "Counting")
    assert own.reward_signals["bonus"].exponent == 3
    assert behavior(trainer_type="ppo").algorithm is PPO


def test_the_saved_configuration_has_every_key_of_a_user_class(plugin):
    written = {"trainer_type": "plugin:Careful", "reward_signals": {"novelty": "plugin:Bonus"}}
    settings = load_settings({"default_settings": written})
    saved = yaml.safe_load(settings_yaml(settings))

    assert saved["default_settings"]["hyperparameters"]["care"] == 0.5
    assert saved["default_settings"]["reward_signals"]["novelty"]["exponent"] == 0.5
    assert load_settings(saved).model_dump() == settings.model_dump()


def test_a_subclass_inherits_the_default_hyperparameters(plugin):
    defaults = {"hyperparameters": {"beta": 0.25}}
    settings = load_settings(
        {"default_settings": defaults, "behaviors": {"A": {"trainer_type": "plugin:Careful"}}}
    )

    assert (settings.behaviors["A"].hyperparameters.beta, settings.behaviors["A"].hyperparameters.care) == (
        0.25,
        0.5,
    )


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("trainer_type: 'absent:Thing'", "trainer_type: Cannot import 'absent:Thing'"),
        ("trainer_type: 'plugin:Bonus'", "is not a subclass of Algorithm"),
        ("trainer_type: 'os:system'", "is not a subclass of Algorithm"),
        ("trainer_type: 'plugin:Shapeless'", "Hyperparameters is not a class of settings"),
        ("trainer_type: 'plugin:'", "expected package.module:ClassName"),
        ("trainer_type: [ppo]", "expected a name or a class"),
        ("reward_signals: {mine: {strength: 1}}", "For your own, add module"),
        ("reward_signals: {mine: 'plugin:Counting'}", "is not a subclass of RewardSignal"),
        ("reward_signals: {extrinsic: 'plugin:Bonus'}", "needs a name of its own"),
        ("reward_signals: {a/b: 'plugin:Bonus'}", "needs a name of its own"),
    ],
)
def test_a_wrong_class_is_explained_at_its_line(plugin, refusal, written, message):
    said = refusal(f"default_settings: {{{written}}}")

    assert said.startswith("run.yaml:1: ") and message in said


def test_stored_settings_import_nothing_until_they_are_trusted(plugin):
    written = {"trainer_type": "plugin:Counting", "reward_signals": {"novelty": "plugin:Bonus"}}
    values = behavior(**written, hyperparameters={"patience": 9}).model_dump(mode="json")
    del sys.modules["plugin"]

    stored = BehaviorSettings.stored(values)
    with pytest.raises(CheckpointError, match="--import-encoders"):
        stored.trusted()

    assert stored.model_dump(mode="json") == values and "plugin" not in sys.modules
    assert (
        stored.trusted(import_code=True).algorithm.Hyperparameters(patience=9)
        == stored.trusted().hyperparameters
    )


def test_an_installed_algorithm_needs_no_trust_and_a_removed_one_is_named(installed):
    values = behavior(trainer_type="counting").model_dump(mode="json")
    del sys.modules["plugin"]

    assert BehaviorSettings.stored(values).trusted().hyperparameters.patience == 3
    with pytest.raises(ConfigError, match="There is no algorithm 'gone'"):
        BehaviorSettings.stored(values | {"trainer_type": "gone"}).trusted()


def test_values_of_any_type_that_pydantic_can_write_are_saved_and_read_back():
    class Mode(enum.Enum):
        SLOW = "slow"

    class Typed(PPO):
        class Hyperparameters(PPO.Hyperparameters):
            mode: Mode = Mode.SLOW
            table: Path = Path("table.csv")
            sizes: tuple[int, ...] = (4, 2)

    settings = load_settings({"default_settings": {"trainer_type": Typed}})

    assert load_settings(yaml.safe_load(settings_yaml(settings))).model_dump() == settings.model_dump()


def test_a_value_that_cannot_be_saved_is_refused_before_training():
    class Scheduled(PPO):
        class Hyperparameters(PPO.Hyperparameters):
            schedule: Callable[[float], float] = lambda progress: 1 - progress

    with pytest.raises(ConfigError, match=r"default_settings: .* cannot be saved with the run"):
        behavior(trainer_type=Scheduled)
