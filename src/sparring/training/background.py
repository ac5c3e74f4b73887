"""`threaded: true`: updating in a thread, while the game goes on with the weights of the update before."""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from sparring.algorithms.protocol import Metrics
from sparring.config.hyperparameters import Hyperparameters, SACHyperparameters
from sparring.experience.table import Table
from sparring.nets.policy import Policy

Outcome = tuple[Metrics, bool]  # of an update: its figures, and whether a step of it was skipped

LAG = "Policy/Lag"  # how many updates older than the learner's the weights were that played a step
_MOST_SAC_STEPS_OWED = 32  # gradient steps


class Background:
    """Runs one update at a time. `policy` is a copy for the game, which changes only in `collect`.

    The game may gather the next update's experience meanwhile, and no more. So no step is played by
    weights that are more than one update older than those which learn from it.
    """

    def __init__(self, learning: Policy, hyper: Hyperparameters) -> None:
        self.policy = copy.deepcopy(learning).requires_grad_(False)
        self._learning = learning
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="learner")
        self._update: Future[Outcome] | None = None
        self._stale = 0  # transitions in the table that were played during the last update
        self._room: float = hyper.buffer_size
        if isinstance(hyper, SACHyperparameters):
            self._room = _MOST_SAC_STEPS_OWED * hyper.steps_per_update

    @property
    def busy(self) -> bool:
        """Whether an update has been started and not collected. The learner must then be left alone."""
        return self._update is not None

    def due(self, table: Table) -> bool:
        """Whether to collect now: the update is done, or the game is as far ahead as it may be."""
        return self._update is not None and (self._update.done() or table.transitions >= self._room)

    def start(self, update: Callable[[], Outcome], transitions: int) -> Metrics:
        """Returns the mean lag of the update's `transitions`."""
        self._update = self._thread.submit(update)
        return {LAG: self._stale / transitions}

    def collect(self, table: Table) -> Outcome:
        """Wait for the update, and hand its weights to the game."""
        assert self._update is not None
        wait([self._update])  # If this is interrupted, the update is still to be collected.
        update, self._update, self._stale = self._update, None, table.transitions
        outcome = update.result()
        self.policy.load_state_dict(self._learning.state_dict())
        return outcome
