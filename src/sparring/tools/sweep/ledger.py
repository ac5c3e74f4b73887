"""sweep.json: all that a sweep has found. It is replaced whole after each trial, so a kill cannot tear it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from sparring.errors import CheckpointError
from sparring.files import write_atomically
from sparring.tools.sweep.space import Value


class Outcome(BaseModel):
    """One trial."""

    number: int
    values: dict[str, Value]  # none for the user's own settings
    state: Literal["complete", "pruned", "failed"] = "complete"
    scores: list[float] = []  # of each seed that finished
    reports: dict[int, float] = {}  # what pruning has seen, by stage
    error: str | None = None  # why it failed

    @property
    def score(self) -> float:
        return sum(self.scores) / len(self.scores)


class Ledger(BaseModel):
    version: Literal[1] = 1
    plan: dict[str, Any]
    seed: int
    seconds: float = 0.0  # of the budget, over all starts
    trials: list[Outcome] = []  # in the order in which they ended

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            raise CheckpointError(f"{path.parent} holds no sweep to resume. Check --run-id.") from None
        except ValidationError as error:
            raise CheckpointError(
                f"{path} is damaged, or a later Sparring wrote it. Upgrade, or start afresh with --force."
            ) from error

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())

    def best(self) -> Outcome | None:
        """The best complete trial. Of equals, the one that learned sooner."""

        def merit(trial: Outcome) -> tuple[float, float]:
            return round(trial.score, 6), sum(trial.reports.values()) / max(len(trial.reports), 1)

        return max((trial for trial in self.trials if trial.state == "complete"), key=merit, default=None)
