"""What a run needs of a learning algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Section
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec

Metrics = dict[str, float]  # by TensorBoard tag

ENTROPY = "Policy/Entropy"
EXPLAINED_VARIANCE = "Policy/Explained Variance"
KL = "Policy/Approx KL"
ENTROPY_COEFFICIENTS = "Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What the rest of a run may know of an algorithm with its hyperparameters. Every default is harmless."""

    off_policy: bool = False
    group_credit: bool = False
    workers: int = 0
    episode_limit: int = 0
    rollout_steps: float = 1024
    with_workers: Mapping[str, Any] = field(default_factory=dict)
    saves_replay: bool = False
    bodies: int = 1
    batch_steps: int = 0
    buffer_steps: int = 0
    buffer_key: str | None = None
    first_update_key: str | None = None
    entropy_key: str | None = None
    max_entropy: bool = False
    value_tag: str | None = None
    gentler_updates: str = ""


class Preset(NamedTuple):
    values: Mapping[str, Any] = {}
    uncovered: str = ""


class Algorithm:
    Hyperparameters: ClassVar[type[Section]] = Section
    sweep_space: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        return Policy(spec, settings.network_settings, squashed=settings.trainer_type == "sac")

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyper: Any = settings.hyperparameters
        sizes = {"batch_steps": hyper.batch_size, "buffer_steps": hyper.buffer_size}
        if settings.trainer_type == "sac":
            return Traits(
                off_policy=True,
                rollout_steps=32 * hyper.steps_per_update,
                saves_replay=hyper.save_replay_buffer,
                bodies=4,
                buffer_key="buffer_size",
                first_update_key="buffer_init_steps",
                entropy_key="init_entcoef",
                max_entropy=True,
                value_tag="Policy/Extrinsic Value",
                gentler_updates="a higher batch_size",
                **sizes,
            )
        sizes |= {
            "rollout_steps": hyper.buffer_size,
            "entropy_key": "beta",
            "value_tag": "Policy/Extrinsic Value Estimate",
            "bodies": 1 if getattr(hyper, "shared_critic", False) else 2,
        }
        if settings.trainer_type == "a3c":
            return Traits(
                workers=hyper.workers,
                episode_limit=hyper.max_episode_length,
                gentler_updates="a higher batch_size",
                **sizes,
            )
        return Traits(
            group_credit=settings.trainer_type == "poca",
            with_workers={"vtrace": True},
            buffer_key="buffer_size",
            first_update_key="buffer_size",
            gentler_updates="fewer epochs",
            **sizes,
        )

    @classmethod
    def tuned(cls, settings: BehaviorSettings, spec: BehaviorSpec) -> Preset:
        from sparring.config import preset

        if reason := preset._uncovered(settings, spec):
            return Preset(uncovered=reason)
        rate = 0.064 / max(settings.network_settings.hidden_units, 64)
        return Preset(
            {"learning_rate": rate, **(preset._SAC if settings.trainer_type == "sac" else preset._ON_POLICY)}
        )


def describe_tuning(name: str, settings: BehaviorSettings, spec: BehaviorSpec) -> str:
    from sparring.config import preset

    return preset.describe_tuning(name, settings, spec)
