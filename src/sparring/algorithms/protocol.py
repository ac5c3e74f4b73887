"""What a run needs of a learning algorithm."""

from typing import Any, Protocol

from sparring.experience.replay import Replay
from sparring.experience.table import Experience, Table
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy

Metrics = dict[str, float]  # by TensorBoard tag


class Learner(Protocol):
    """Improves a policy in place. It owns the critics and optimisers, and knows nothing of games."""

    @property
    def policy(self) -> Policy: ...

    @property
    def method(self) -> str:
        """What computes its gradients, for the log."""

    @property
    def replay(self) -> Replay | None:
        """The experience that it keeps, if any. That is too large for `state_dict`."""

    @property
    def optimizers(self) -> list[FlatAdam]:
        """Between them, they hold every weight that it trains."""

    @property
    def updates(self) -> int:
        """How many it has made since it was built. One call of `learn` may make none, or several."""

    def ready(self, table: Table) -> bool:
        """Whether the table holds enough for an update. Asked after every exchange."""

    def learn(self, experience: Experience, step: int) -> Metrics:
        """Take in a drained table. `step` counts the behavior's decisions so far, for the schedules."""

    def state_dict(self) -> dict[str, Any]:
        """All but the policy, as tensors and plain values. A reward model is under its stream's name."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
