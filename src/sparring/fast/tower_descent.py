"""Gradient steps on all cores: each tower's pieces of a minibatch are jobs for a few threads."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparring.experience.samples import Coefficients, GroupSamples, Samples
from sparring.fast.elementwise import adam
from sparring.fast.passes import Passes
from sparring.fast.threads import Crew
from sparring.fast.towers import Piece, Terms, Tower
from sparring.nets.flat import FlatAdam
from sparring.steps import Array

_MOST_PIECES = 8  # a tower. Each has a gradient of its own to be added up.


class _Job(NamedTuple):
    tower: Tower
    windows: slice  # of a minibatch
    passes: Passes
    added: slice  # where its gradient is to be added to the optimiser's; empty if it is written there


class TowerDescent:
    """A `Descent` for PPO and POCA on the CPU.

    The pieces depend on the minibatch's shape alone and are added up in order, so the result does not depend on
    how many cores there are, or on which thread was first.
    """

    def __init__(self, towers: Sequence[Tower], optimizer: FlatAdam, bfloat16: bool, threads: int) -> None:
        self._threads = threads
        self._towers, self._optimizer, self._bfloat16 = towers, optimizer, bfloat16
        self.name = "CPU kernels on several threads" + (", large layers in bfloat16" if bfloat16 else "")

    def __call__(
        self, samples: Samples | GroupSamples, minibatches: Array, coefficients: Coefficients
    ) -> Terms:
        jobs = [job for tower in self._towers for job in self._jobs(tower, *minibatches.shape[1:])]
        if not len(minibatches):  # A rehearsal, which is there to compile the kernels.
            self._rehearse(jobs, samples, coefficients)
        means: Counter[str] = Counter()
        with Crew(self._threads) as crew:
            for windows in minibatches:
                terms: Counter[str] = Counter()
                for shares in crew.map(partial(_run, samples, windows, coefficients), jobs):
                    terms.update(shares)
                terms["policy"] = abs(terms["policy"])
                means.update(terms)
                self._step(jobs, coefficients)
        return {name: total / len(minibatches) for name, total in means.items()}

    def _jobs(self, tower: Tower, windows: int, length: int) -> list[_Job]:
        count = min(math.ceil(windows * length / tower.piece_size), windows, _MOST_PIECES)
        gradients, jobs = self._optimizer.gradients.numpy(), []
        for index in range(count):
            # Most of a further buffer is never touched, and so takes no memory.
            own = Passes(np.zeros(len(gradients), np.float32) if index else gradients, self._bfloat16)
            part = slice(windows * index // count, windows * (index + 1) // count)
            jobs.append(_Job(tower, part, own, _span(tower) if index else slice(0)))
        return jobs

    def _step(self, jobs: list[_Job], coefficients: Coefficients) -> None:
        """`FlatAdam.descend`, from the jobs' gradients on."""
        optimizer, gradients = self._optimizer, self._optimizer.gradients.numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            for job in jobs:
                gradients[job.added] += job.passes.gradients[job.added]
            square = gradients.dot(gradients)
        if not math.isfinite(square):
            optimizer.skipped += 1
            return
        optimizer.steps += 1
        moments = optimizer.means.numpy(), optimizer.squares.numpy()
        adam(optimizer.values.numpy(), gradients, *moments, optimizer.steps, coefficients.learning_rate)

    def _rehearse(
        self, jobs: list[_Job], samples: Samples | GroupSamples, coefficients: Coefficients
    ) -> None:
        for job in jobs:
            _run(samples, np.zeros((1, 1), np.int64), coefficients, job)
        values, gradients, means, squares = np.zeros((4, 1), np.float32)
        adam(values, gradients, means, squares, 1, 0.0)


def _run(samples: Samples | GroupSamples, windows: Array, coefficients: Coefficients, job: _Job) -> Terms:
    piece = Piece.of(windows[job.windows], whole=windows[windows >= 0])
    with np.errstate(over="ignore", invalid="ignore"):  # A gradient that is not finite is found afterwards.
        return job.tower(job.passes, samples, piece, coefficients)


def _span(tower: Tower) -> slice:
    first, *_, last = (parameter for module in tower.modules for parameter in module.parameters())
    return slice(first.storage_offset(), last.storage_offset() + last.numel())
