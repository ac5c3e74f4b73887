"""When an on-policy learner updates, and on how many steps at once."""

import math
from typing import Any

import torch

from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.experience.table import Experience, Table
from sparring.experience.windows import settled_steps
from sparring.steps import TERMINATED

_ENDINGS = 8  # An update should hold about so many true endings,
_MOST_SHARE = 1 / 8  # but at most this share of the steps so far,
_MOST_GROWTH = 16  # and so many times `buffer_size`.
_LEAST_STEPS_EACH = 8  # of each agent, or advantages would rest on the critic alone


class Pace:
    """Both sizes are the config's, unless `growing_updates` is set.

    Small, frequent updates are quickest at first. But once an agent seldom fails, a small buffer holds one failure
    or none, and learning from that one undoes more than it mends. So where episodes can end, updates grow as
    endings become rare.
    """

    def __init__(self, hyper: OnPolicyHyperparameters, window: int) -> None:
        self._hyper, self._window = hyper, window
        self._factor, self._has_endings = 1, False

    @property
    def batch_size(self) -> int:
        return self._hyper.batch_size * self._factor

    @property
    def thinning(self) -> int:
        """Normalisers are to see one step in so many. Otherwise the long calm of a solved game would shrink their
        deviations, until the states that episodes start in look like none that the policy has learned.
        """
        return self._factor

    def ready(self, table: Table) -> bool:
        """Only finished windows count. Otherwise many agents would fill the buffer long before any of them
        had taken `sequence_length` steps, and memory would never learn to span that far.
        """
        size = self._hyper.buffer_size * self._factor
        return table.transitions >= size and settled_steps(table.view(), self._window) >= size

    def grow(self, table: Experience, step: int) -> None:
        """Set the sizes for the update after this one. They only double, so that accelerators meet few shapes."""
        if not self._hyper.growing_updates:
            return
        size, endings = self._hyper.buffer_size, int((table.ending == TERMINATED).sum())
        self._has_endings |= bool(endings)
        steps = _ENDINGS * len(table) / max(endings, 1) if self._has_endings else 0
        wanted = max(
            min(steps, _MOST_SHARE * step, _MOST_GROWTH * size), _LEAST_STEPS_EACH * len(table.open_rows())
        )
        self._factor = 2 ** int(math.log2(max(wanted / size, 1)))

    def state_dict(self) -> dict[str, Any]:
        """A part of the learner's."""
        return (
            {"pace": torch.tensor([self._factor, self._has_endings])} if self._hyper.growing_updates else {}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "pace" in state:
            self._factor, self._has_endings = int(state["pace"][0]), bool(state["pace"][1])
