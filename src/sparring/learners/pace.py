"""When an on-policy learner updates, and on how many steps at once."""

import math

from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.experience.table import Table
from sparring.experience.windows import settled_steps

_UPDATES_BEHIND = 8  # An update takes about this share of the steps so far,
_MOST_GROWTH = 16  # up to so many times `buffer_size`;
_LEAST_STEPS_EACH = 8  # and at least so many of each agent, or advantages would rest on the critic alone.


class Pace:
    """Both sizes are the config's, unless `growing_updates` is set.

    Small, frequent updates are quickest while nearly any change is a gain. Later the gains are finer than a small
    sample's noise, and a small buffer may hold no episode's start, which is then unlearned.
    """

    def __init__(self, hyper: OnPolicyHyperparameters, window: int) -> None:
        self._hyper, self._window = hyper, window
        self._factor = 1

    @property
    def batch_size(self) -> int:
        return self._hyper.batch_size * self._factor

    def ready(self, table: Table) -> bool:
        """Only finished windows count. Otherwise many agents would fill the buffer long before any of them
        had taken `sequence_length` steps, and memory would never learn to span that far.
        """
        size = self._hyper.buffer_size * self._factor
        return table.transitions >= size and settled_steps(table.view(), self._window) >= size

    def grow(self, step: int, agents: int) -> None:
        """Set the sizes for the next update. They only double, so that accelerators meet few shapes."""
        if self._hyper.growing_updates:
            size = self._hyper.buffer_size
            wanted = max(min(step / _UPDATES_BEHIND, _MOST_GROWTH * size), _LEAST_STEPS_EACH * agents, size)
            self._factor = 2 ** int(math.log2(wanted / size))
