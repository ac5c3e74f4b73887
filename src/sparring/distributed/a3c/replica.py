"""One process's copy of a model that lies in shared memory."""

import io
from typing import Self

import torch
from torch import Tensor

from sparring.algorithms.protocol import Learner
from sparring.nets.flat import AdamState
from sparring.nets.inputs import Normalizer
from sparring.ops.moments import Moments


class Replica:
    """Ties a learner's optimisers to shared weights and statistics, which they then update without a lock.

    Normalisers are not shared so: a half-written variance would do real harm. Their news travels in messages.
    """

    def __init__(self, learner: Learner, shared: list[AdamState]) -> None:
        self.learner, self.shared = learner, shared
        for optimizer, state in zip(learner.optimizers, shared, strict=True):
            optimizer.join(state)
        modules = dict.fromkeys(module for each in learner.optimizers for module in each.module.modules())
        self._normalizers = [module for module in modules if isinstance(module, Normalizer)]
        self._known = self.moments()

    @classmethod
    def of(cls, learner: Learner, state: bytes, shared: list[AdamState]) -> Self:
        """Make a fresh learner a copy of the one that gave `state` and `shared`."""
        learner.load_state_dict(torch.load(io.BytesIO(state), weights_only=True))
        return cls(learner, shared)

    @classmethod
    def first(cls, learner: Learner) -> Self:
        """Put a copy of the learner's state into shared memory."""
        twins: dict[int, Tensor] = {}  # Optimisers that update the same buffer must go on doing so.
        shared = []
        for optimizer in learner.optimizers:
            values, storage = optimizer.values, optimizer.values.untyped_storage()
            whole = twins.setdefault(storage.data_ptr(), values.new_empty(0).set_(storage.clone()))
            twin = whole.narrow(0, int(values.storage_offset()), len(values))
            parts = twin, optimizer.means.clone(), optimizer.squares.clone(), torch.tensor(optimizer.steps)
            shared.append(AdamState(*(part.share_memory_() for part in parts)))
        return cls(learner, shared)

    def state(self) -> bytes:
        """For `of`: not all of a learner is trained and so shared. RND's target is not."""
        file = io.BytesIO()
        torch.save(self.learner.state_dict(), file)
        return file.getvalue()

    def pull(self) -> None:
        for optimizer in self.learner.optimizers:
            optimizer.pull()

    def moments(self) -> list[Moments]:
        return [normalizer.moments for normalizer in self._normalizers]

    def new_moments(self) -> list[Moments]:
        """Those of the samples that this copy has seen since `adopt_moments`."""
        return [now.without(known) for now, known in zip(self.moments(), self._known, strict=True)]

    def add_moments(self, news: list[Moments]) -> None:
        self.adopt_moments([own.merged(new) for own, new in zip(self.moments(), news, strict=True)])

    def adopt_moments(self, moments: list[Moments]) -> None:
        self._known = moments
        for normalizer, each in zip(self._normalizers, moments, strict=True):
            normalizer.adopt(each)
