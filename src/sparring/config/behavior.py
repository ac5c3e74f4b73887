"""How one behavior is trained: everything under `behaviors.<name>` or `default_settings`."""

import os
import re
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import (
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticSerializationError

from sparring.config.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Number,
    PathText,
    PositiveCount,
    Section,
    Unchecked,
    derive,
)
from sparring.config.network import NetworkSettings
from sparring.config.registry import ALGORITHMS, STORED, as_value_error, name_of, needs_trust
from sparring.config.rewards import DemoSettings, RewardSettings, validate_signals
from sparring.errors import CheckpointError

if TYPE_CHECKING:  # An algorithm owns its settings, and lies above this layer.
    from sparring.algorithms.base import Algorithm, Traits

    Hyperparameters = Any
else:
    Hyperparameters = Section

# The keys of a behavior that say when to stop, report and save, and not how to learn.
BOOKKEEPING = {"max_steps", "summary_freq", "checkpoint_interval", "keep_checkpoints", "even_checkpoints"}
BOOKKEEPING |= {"judged_episodes", "target_reward", "plateau_steps"}

BASELINE_PREFIX = "baseline:"
RANDOM_BASELINE = f"{BASELINE_PREFIX}random"


class SelfPlaySettings(Section):
    """Training against earlier versions of the policy, and against fixed opponents."""

    lenient: ClassVar[bool] = True

    save_steps: PositiveCount = 20000
    """Learner's steps between snapshots."""
    team_change: PositiveCount = 100000
    """Learner's steps before another team learns. By default 5 times save_steps."""
    swap_steps: PositiveCount = 2000
    """Opponents' steps between changes of opponent."""
    window: PositiveCount = 10
    """Snapshots kept to draw opponents from."""
    play_against_latest_model_ratio: Fraction = 0.5
    """Chance that the opponent is the current policy."""
    initial_elo: Number = 1200.0
    """Rating at the start of the run."""
    favor_hard_opponents: bool = False
    """Draw a snapshot more often the more the learner loses to it."""
    opponents: list[PathText] = Field(default_factory=list, max_length=32)
    """Fixed opponents: each baseline:NAME, a module:function, a run's folder, a checkpoint or an .onnx file."""
    opponent_ratio: Fraction = 0.2
    """Share of each team's turn that is played against them. With 1, nobody else is played."""
    simultaneous_ratio: Fraction = 0.0
    """Share of the rest of the turn in which all teams play with the current policy, and all are learned from."""

    @property
    def only_fixed(self) -> bool:
        """Whether the policy never meets itself."""
        return bool(self.opponents) and self.opponent_ratio == 1

    @field_validator("opponents", mode="before")
    @classmethod
    def _name_opponents(cls, written: Any) -> Any:
        """One may stand without a list. In Python, it may be a path or the function itself."""
        listed = written if isinstance(written, list | tuple) else [written] * (written is not None)
        return [
            name_of(each) if callable(each) else os.fspath(each) if isinstance(each, os.PathLike) else each
            for each in listed
        ]

    @model_validator(mode="after")
    def _follow_save_steps(self) -> Self:
        derive(self, "team_change", 5 * self.save_steps)
        return self


class CloningSettings(DemoSettings):
    """Supervised learning from demonstrations, beside the trainer's own updates."""

    lenient: ClassVar[bool] = True

    steps: Count = 0
    """Steps over which cloning fades out; 0 keeps it on."""
    strength: NonNegative = 1.0
    """Cloning's learning rate as a multiple of the trainer's."""
    samples_per_update: Count = 0
    """Most demonstrated steps in one pass; 0 uses all."""
    num_epoch: PositiveCount | None = None
    """Passes in each update; null means 3."""
    batch_size: PositiveCount | None = None
    """Steps in one gradient step; null means the trainer's."""


class BehaviorSettings(Section):
    """Everything about training one behavior."""

    trainer_type: str = "ppo"
    """The learning algorithm: ppo, sac, dsac, poca, a3c, an installed one, or your own as module:ClassName."""
    hyperparameters: SerializeAsAny[Hyperparameters] = Field(default=None, validate_default=True)
    """The algorithm's settings; the keys depend on trainer_type."""
    checkpoint_interval: PositiveCount = 500000
    """Steps between checkpoints."""
    network_settings: NetworkSettings = NetworkSettings()
    """The shape of the policy and the critic."""
    reward_signals: dict[str, SerializeAsAny[RewardSettings]] = Field(default=None, validate_default=True)
    """Reward streams by name: extrinsic (the default), curiosity, rnd, gail, or any name with a module."""
    init_path: PathText | None = None
    """A checkpoint to take the first weights from."""
    frozen: bool = False
    """Act with the loaded weights and never learn, while other behaviors do."""
    keep_checkpoints: Integer = 5
    """Numbered checkpoints kept; 0 or less keeps all."""
    even_checkpoints: bool = False
    """Set checkpoint_interval to max_steps / keep_checkpoints."""
    max_steps: PositiveCount = 500000
    """Steps after which learning stops."""
    target_reward: Number | None = None
    """Stop learning once the best model's mean reward, in the last lesson, has reached this."""
    plateau_steps: PositiveCount | None = None
    """Stop learning after this many steps without a better model."""
    judged_episodes: PositiveCount = 100
    """The fewest episodes on which a model is judged to be the best."""
    time_horizon: PositiveCount = 64
    """Steps after which an agent's trajectory is cut and its value estimated."""
    summary_freq: PositiveCount = 50000
    """Steps between summaries."""
    threaded: bool = False
    """Learn while the game keeps stepping."""
    self_play: SelfPlaySettings | None = None
    """Train against earlier versions of the policy."""
    behavioral_cloning: CloningSettings | None = None
    """Also imitate demonstrations directly."""

    @classmethod
    def stored(cls, values: Any) -> Self:
        """Settings from a file that is not the user's config, and so must not decide what code runs.

        The keys of an algorithm or a reward signal that is not built in stay `Unchecked`; see `trusted`.
        """
        return cls.model_validate(values, context=STORED)

    def trusted(self, import_code: bool = False) -> Self:
        """`stored` settings, made fit to build a policy from. Modules not yet imported need `import_code`."""
        for name in self.policy_classes():
            if needs_trust(name) and not import_code:
                raise CheckpointError(
                    f"The checkpoint uses the custom class {name}. If you trust that code, pass "
                    "--import-encoders, or in Python import its module first."
                )
        if not isinstance(self.hyperparameters, Unchecked):
            return self
        section = hyperparameters_of(self.trainer_type)
        try:  # The class may have lost a key since.
            own = section.model_validate(self.hyperparameters.model_dump(include=set(section.model_fields)))
        except ValidationError as error:
            first = error.errors()[0]
            raise CheckpointError(
                f"The algorithm {self.trainer_type} does not take the checkpoint's hyperparameters "
                f"({'.'.join(map(str, first['loc']))}: {first['msg']}). Restore it as it was in training."
            ) from error
        return self.model_copy(update={"hyperparameters": own})

    @property
    def algorithm(self) -> "type[Algorithm]":
        """The class that `trainer_type` names."""
        assert not isinstance(self.hyperparameters, Unchecked), "stored settings must be trusted first"
        return ALGORITHMS.find(self.trainer_type)

    @property
    def traits(self) -> "Traits":
        """What the rest of a run may know of the algorithm. It is worked out at each call."""
        return self.algorithm.traits(self)

    def policy_classes(self) -> list[str]:
        """The names of the classes that building the policy takes."""
        return [self.trainer_type, *self.network_settings.user_modules()]

    def classes(self) -> list[str]:
        """The names of the classes and functions that training takes."""
        signals = [each.module or name for name, each in self.reward_signals.items()]
        networks = [each.network_settings for each in self.reward_signals.values()]
        return [
            *self.policy_classes(),
            *signals,
            *(name for each in networks for name in each.user_modules()),
            *(self.self_play.opponents if self.self_play else ()),
        ]

    @property
    def saves_replay(self) -> bool:
        return self.traits.saves_replay

    def fitted_to_max_steps(self) -> Self:
        """After a flag has replaced `max_steps`. A run that would end before its first summary gets ten."""
        summary_freq = (
            self.summary_freq if self.summary_freq <= self.max_steps else max(1, self.max_steps // 10)
        )
        return self.model_copy(
            update={"summary_freq": summary_freq, "checkpoint_interval": self._checkpoint_interval()}
        )

    def _checkpoint_interval(self) -> int:
        return (
            max(1, self.max_steps // self.keep_checkpoints)
            if self.even_checkpoints
            else self.checkpoint_interval
        )

    def with_hyperparameters(self, **values: Any) -> Self:
        return self.model_copy(update={"hyperparameters": self.hyperparameters.model_copy(update=values)})

    def with_compute_ms(self, compute_ms: float | None) -> Self:
        """Unchanged by None, and for an algorithm that has no such hyperparameter."""
        applies = compute_ms is not None and hasattr(self.hyperparameters, "compute_ms")
        return self.with_hyperparameters(compute_ms=compute_ms) if applies else self

    @field_validator("trainer_type", mode="before")
    @classmethod
    def _name_algorithm(cls, written: Any, info: ValidationInfo) -> Any:
        if info.context == STORED:
            return written
        with as_value_error():
            name = ALGORITHMS.name_for(written)
            hyperparameters_of(name)
        return name

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _validate_for_algorithm(cls, written: Any, info: ValidationInfo) -> Section:
        if (name := info.data.get("trainer_type")) is None:  # Already an error, and it decides on the keys.
            return Section()
        if info.context == STORED and name not in ALGORITHMS.built_in:
            return Unchecked.model_validate(written)
        return hyperparameters_of(name).model_validate(written)

    @field_validator("reward_signals", mode="before")
    @classmethod
    def _validate_for_signals(cls, written: Any, info: ValidationInfo) -> dict[str, RewardSettings]:
        return validate_signals(written, info.context)

    @field_validator("even_checkpoints")
    @classmethod
    def _check_divisor(cls, even: bool, info: ValidationInfo) -> bool:
        if even and info.data.get("keep_checkpoints", 1) < 1:
            raise ValueError("needs a keep_checkpoints of 1 or more to divide max_steps by")
        return even

    @model_validator(mode="after")
    def _check_storable(self) -> Self:
        try:
            self.model_dump(mode="json", include={"hyperparameters", "reward_signals"})
        except PydanticSerializationError as error:
            raise ValueError(
                f"a setting of your class cannot be saved with the run ({error}). Use numbers, text, booleans, "
                "lists or mappings"
            ) from None
        return self

    @model_validator(mode="after")
    def _space_checkpoints_evenly(self) -> Self:
        self.__dict__["checkpoint_interval"] = self._checkpoint_interval()
        return self


def names_function(player: str) -> bool:
    """Whether an opponent is written as `module:function`, and is neither a baseline nor a file."""
    named = re.fullmatch(r"[\w.]+:\w+(#\d+)?", player) and not player.lower().startswith(BASELINE_PREFIX)
    return bool(named) and not os.path.exists(player)  # noqa: PTH110 (pathlib raises for a name that is too long)


def hyperparameters_of(algorithm: str) -> type[Section]:
    return ALGORITHMS.settings_class(algorithm, "Hyperparameters", Section)


def built_in_hyperparameters() -> dict[str, type[Section]]:
    return {name: hyperparameters_of(name) for name in ALGORITHMS.built_in}
