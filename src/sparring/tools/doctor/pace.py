"""How fast a game runs, and how much computing a step can therefore be given."""

import math
from typing import NamedTuple

_ROUND_VALUES = 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0  # ms; two measurements should mostly agree


class Pace(NamedTuple):
    """A game's speed under random play."""

    step_ms: float  # that the game takes for each decision of an agent
    remote: bool  # It runs in its own process, so that the trainer can learn meanwhile.
    usual_compute_ms: float  # what the auto preset spends on a step of such a game

    @property
    def compute_ms(self) -> float:
        """As long as the game takes: that time is free, or in this process it at most doubles the wait."""
        wanted = max(self.step_ms, _ROUND_VALUES[0] if self.remote else self.usual_compute_ms)
        return min(_ROUND_VALUES, key=lambda each: abs(math.log(each / wanted)))

    def describe(self) -> str:
        meanwhile = ", in which the trainer can learn" * self.remote
        return (
            f"The game takes {self.step_ms:.2g} ms a step{meanwhile}. Use --compute-ms {self.compute_ms:g}."
        )
