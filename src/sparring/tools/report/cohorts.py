"""Runs that differ only in their seed, and how such cohorts differ from each other."""

import string
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import NamedTuple

from sparring.tools.report.runs import Key, Run

# Settings that do not change what is learned, or that change whenever a run is resumed.
_INCIDENTAL = {
    ("debug",),
    *(("env_settings", key) for key in ("seed", "base_port")),
    *(
        ("checkpoint_settings", key)
        for key in ("run_id", "results_dir", "resume", "auto_resume", "force", "load_model", "train_model")
    ),
}


@dataclass(frozen=True)
class Cohort:
    number: int  # decides its colour
    runs: list[Run]

    @property
    def name(self) -> str:
        """Such as "ball-1, 2, 3"."""
        first, *others = (run.name for run in self.runs)
        stem = first.rstrip(string.digits)
        numbered = all(name.rstrip(string.digits) == stem != name for name in [first, *others])
        return ", ".join([first, *(name.removeprefix(stem if numbered else "") for name in others)])

    @property
    def game(self) -> str:
        """Empty if it is unknown."""
        game = self.settings.get(("env_settings", "env_path"), "")
        return "Unity Editor" if game == "null" else PureWindowsPath(game).name  # It knows both separators.

    @property
    def settings(self) -> dict[Key, str]:
        return _essential(self.runs[0])


class Difference(NamedTuple):
    key: Key
    values: list[str | None]  # a cohort; None if it has no such setting

    @property
    def is_conflict(self) -> bool:
        """Whether two have it with different values, rather than some lacking it."""
        return len(set(self.values) - {None}) > 1


def form_cohorts(runs: list[Run]) -> list[Cohort]:
    alike: dict[Hashable, list[Run]] = {}
    for run in runs:
        # A run whose settings are unknown is like no other.
        alike.setdefault((run.trainer, frozenset(_essential(run).items()) or run.name), []).append(run)
    return [Cohort(number, members) for number, members in enumerate(alike.values())]


def find_differences(cohorts: list[Cohort]) -> list[Difference]:
    """The settings on which they disagree. Those of a behavior count only among the cohorts that have it."""
    tables, found = [cohort.settings for cohort in cohorts], []
    behaviors = [{key[:2] for key in table} for table in tables]
    for key in dict.fromkeys(key for table in tables for key in table):
        values = [table.get(key) for table in tables]
        concerned = [key[0] != "behaviors" or key[:2] in own for own in behaviors]
        if len({value for value, counts in zip(values, concerned, strict=True) if counts}) > 1:
            found.append(Difference(key, values))
    return found


def _essential(run: Run) -> dict[Key, str]:
    return {key: value for key, value in run.settings.items() if key not in _INCIDENTAL}
