"""Learning from demonstrations alone, judged on a part of them that is held out."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from sparring.algorithms.cloning import Imitator
from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch, cut_windows, shuffled_minibatches
from sparring.fast.choose import choose_device, choose_unroll
from sparring.nets.flat import FlatAdam
from sparring.nets.inputs import rows_at_once
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec
from sparring.steps import Array

_HELD_OUT_SHARE = 0.2
_STEPS_A_ROUND = 50  # gradient steps, rounded up to whole passes
# Of the held-out error. Sampling as widely as the demonstrator scatters would add that noise to our own faults.
_SPREAD_SHARE = 0.5
_PATIENCE = 20  # rounds without progress
_PROGRESS = 1e-4  # the least fall of the held-out loss that counts as any


class Split(NamedTuple):
    """[W, L] windows of the demonstrations, each in one of the two."""

    training: Array
    held_out: Array
    description: str  # of what is held out


@dataclass(frozen=True)
class Errors:
    """How far the policy's most likely actions are from demonstrated ones. None where there is no such action."""

    loss: float  # squared error plus cross-entropy
    action_error: float | None  # root mean square, in the game's scale
    accuracy: float | None  # share of the discrete choices that match


def split_demonstrations(table: Experience, length: int, rng: np.random.Generator) -> Split:
    """Hold out a fifth of the episodes: neighbouring steps are too alike to test each other."""
    windows = cut_windows(table.successor, length)
    episodes, episode = np.unique(table.agent[windows[:, 0]], return_inverse=True)
    if len(episodes) > 1:
        count = math.ceil(_HELD_OUT_SHARE * len(episodes))
        held, description = (
            rng.permutation(len(episodes))[episode] < count,
            f"{count} of {len(episodes)} episodes",
        )
    elif len(windows) > 1:
        held = np.arange(len(windows)) >= int((1 - _HELD_OUT_SHARE) * len(windows))
        description = "the end of the only episode"
    else:
        raise ConfigError(
            f"The demonstrations hold one episode of {len(table.transitions())} steps, which leaves nothing to "
            "test on. Record more."
        )
    return Split(windows[~held], windows[held], description)


class Imitation:
    """Trains in rounds, and remembers the weights that did best on the held-out part."""

    def __init__(
        self,
        spec: BehaviorSpec,
        table: Experience,
        settings: BehaviorSettings,
        device: str | None,
        rng: np.random.Generator,
    ) -> None:
        self._rng, hyper, cloning = rng, settings.hyperparameters, settings.behavioral_cloning
        self._batch_size = (cloning.batch_size if cloning else None) or hyper.batch_size
        self._learning_rate = hyper.learning_rate
        # The same whatever the run's seed, or a resumed run would be tested on what it has trained on.
        self.split = split_demonstrations(table, settings.network_settings.window, np.random.default_rng(0))
        self.policy = Policy(spec, settings.network_settings, squashed=settings.trainer_type == "sac")
        choose_unroll(self.policy.to(choose_device(self.policy, device)))
        self._imitator = Imitator(self.policy, table, FlatAdam(self.policy))
        self._best: tuple[Errors, dict[str, Any]] | None = None
        self._idle_rounds = 0

    @property
    def stalled(self) -> bool:
        return self._idle_rounds >= _PATIENCE

    def begin(self) -> None:
        """Call this once any earlier weights are loaded."""
        rows = self.split.training[self.split.training >= 0]
        self.policy.inputs.observe(self._imitator.table.observations, rows)
        self._best = self.errors(), copy.deepcopy(self.policy.state_dict())

    def train_round(self) -> tuple[int, float, Errors]:
        """Returns how many steps it trained on, their mean loss, and the held-out errors afterwards."""
        assert self._best is not None
        windows = self.split.training
        passes = math.ceil(_STEPS_A_ROUND / max(windows.size // self._batch_size, 1))
        minibatches = shuffled_minibatches(windows, self._batch_size, passes, self._rng)
        loss, errors = self._imitator.fit(minibatches, self._learning_rate), self.errors()
        if not math.isfinite(loss):
            raise ConfigError("The loss became NaN or infinite. Lower learning_rate, or set normalize: true.")
        self._idle_rounds += 1
        if errors.loss < self._best[0].loss - _PROGRESS:
            self._best, self._idle_rounds = (errors, copy.deepcopy(self.policy.state_dict())), 0
        return int(np.count_nonzero(minibatches >= 0)), loss, errors

    def keep_best(self) -> Errors:
        """Go back to the best weights, and return their errors."""
        assert self._best is not None
        errors, weights = self._best
        self.policy.load_state_dict(weights)
        if errors.action_error is not None:
            self.policy.heads.set_spread(_SPREAD_SHARE * errors.action_error)
        return errors

    @torch.no_grad()
    def errors(self) -> Errors:
        imitator, windows, spec = self._imitator, self.split.held_out, self.policy.spec
        memory, totals = imitator.memories(), torch.zeros(3)
        each = max(rows_at_once(imitator.table.observations) // windows.shape[1], 1)
        for chunk in np.split(windows, range(each, len(windows), each)):
            batch = Minibatch(chunk, imitator.optimizer.values.device)
            distribution, (continuous, discrete) = (
                imitator.distribution(batch, memory),
                imitator.actions(batch),
            )
            values, choices = distribution.choose(deterministic=True)
            squared = (distribution.for_game(values) - continuous).square().sum()
            surprise = -distribution.log_prob(values, discrete)[:, spec.continuous :].sum()
            totals += torch.stack([squared, surprise, (choices == discrete).sum()]).cpu()
        sizes = torch.tensor([spec.continuous, len(spec.branches), len(spec.branches)]).clamp(min=1)
        mean_square, cross_entropy, accuracy = (totals / sizes / int((windows >= 0).sum())).tolist()
        return Errors(
            mean_square + cross_entropy,
            math.sqrt(mean_square) if spec.continuous else None,
            accuracy if spec.branches else None,
        )

    def blind_errors(self) -> tuple[float | None, float | None]:
        """The action error and accuracy of always giving the training part's mean and commonest choices."""
        table, spec = self._imitator.table, self.policy.spec
        training, held = (windows[windows >= 0] for windows in self.split[:2])
        values = table.continuous.clip(-1, 1)
        commonest = [np.bincount(branch).argmax() for branch in table.discrete[training].T]
        return (
            float(np.sqrt(np.mean((values[held] - values[training].mean(axis=0)) ** 2)))
            if spec.continuous
            else None,
            float(np.mean(table.discrete[held] == commonest)) if spec.branches else None,
        )
