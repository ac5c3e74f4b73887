"""From a behavior's settings to its learner."""

from collections.abc import Callable

import numpy as np

from sparring.algorithms.a3c import A3C
from sparring.algorithms.cloning import Cloning
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.algorithms.protocol import Learner
from sparring.algorithms.sac import SAC
from sparring.config.behavior import BehaviorSettings
from sparring.fast.ranks import Ranks
from sparring.spec import BehaviorSpec

_LEARNERS: dict[str, Callable[..., Learner]] = {"ppo": PPO, "poca": POCA, "sac": SAC, "a3c": A3C}


def build_learner(
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    device: str | None,
    rng: np.random.Generator,
    ranks: Ranks | None = None,
) -> Learner:
    """With `ranks`, which A3C does not take, its gradient steps are shared among them."""
    shared = () if ranks is None else (ranks,)
    learner = _LEARNERS[settings.trainer_type](spec, settings, device, rng, *shared)
    return learner if settings.behavioral_cloning is None else Cloning(learner, settings, rng)
