"""Recording trained models as demonstrations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparring.checkpoints.folder import file_name
from sparring.demos.framing import SUFFIX, DemoError, check_decoded_size, check_file_size
from sparring.demos.write import encode_demo
from sparring.errors import ConfigError
from sparring.experience.roster import Arrivals
from sparring.files import replacing
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Array, Steps
from sparring.tools.evaluate import Evaluator, scores_by_behavior
from sparring.tools.scores import Score, Scorer


@dataclass(frozen=True)
class Recorded:
    """One behavior's file, and how its episodes went."""

    path: Path
    score: Score


def record_models(
    evaluator: Evaluator, path: Path, episodes: int, output: Path, *, overwrite: bool = False
) -> dict[str, Recorded]:
    """Write the episodes that `eval` would score to a `.demo` file, or to one for each behavior in a folder."""
    destination, lineup = _Destination(output, overwrite), evaluator.load(path)
    recordings: dict[str, _EpisodeRows] = {}

    def keep(name: str, arrivals: Arrivals, actions: Actions | None, scored: Array) -> None:
        if name not in recordings:
            if env.behaviors[name].screen is not None:
                raise DemoError(f"{name!r} reads feature layers, which a .demo file cannot hold.")
            recordings[name] = _EpisodeRows(destination.claim(name), env.behaviors[name])
        recordings[name].add(arrivals, actions, scored)

    with evaluator.open_game([lineup]) as env:
        scores = scores_by_behavior(Scorer(env, episodes, lineup, on_batch=keep), lineup)
    for name, rows in recordings.items():
        destination.write(name, rows)
    return {name: Recorded(recordings[name].path, score) for name, score in scores.items()}


class _EpisodeRows:
    """The rows of the first episodes of one behavior that begin, and the action after each."""

    def __init__(self, path: Path, spec: BehaviorSpec) -> None:
        self.path, self.spec = path, spec
        self._steps: list[Steps] = []
        self._actions: list[Actions] = []  # a row for each row of `_steps`; zeros at an ending
        self._rows = 0

    def add(self, arrivals: Arrivals, actions: Actions | None, wanted: Array) -> None:
        steps, episode = arrivals.steps, arrivals.life["birth"]
        if not wanted.any():
            return
        kept = steps.take(wanted)
        kept.agent = episode[wanted]
        # A reward that comes before any action belongs to none.
        is_first = arrivals.life["age"][wanted] == 0
        kept.reward[is_first] = kept.group_reward[is_first] = 0
        continuous = np.zeros((len(steps), self.spec.continuous), np.float32)
        discrete = np.zeros((len(steps), len(self.spec.branches)), np.int64)
        if actions is not None:
            deciding = steps.ending == DECIDING
            continuous[deciding], discrete[deciding] = actions
        self._steps.append(kept)
        self._actions.append(Actions(continuous[wanted], discrete[wanted]))
        self._rows += len(kept)
        check_decoded_size(self.path, self.spec, self._rows)

    def by_episode(self) -> tuple[Steps, Actions]:
        steps = Steps.join(self._steps)
        order = np.argsort(steps.agent, kind="stable")
        columns = (np.concatenate(column)[order] for column in zip(*self._actions, strict=True))
        return steps.take(order), Actions(*columns)


class _Destination:
    """Where the files go. Whatever can be refused is refused before a behavior is played."""

    def __init__(self, output: Path, overwrite: bool) -> None:
        self._output, self._overwrite = output, overwrite
        self._one_file = output.suffix.lower() == SUFFIX
        self._claimed: dict[str, str] = {}  # behavior names, by file name in lower case
        if self._one_file:
            self._check(output)

    def claim(self, name: str) -> Path:
        path = self._output if self._one_file else self._output / f"{file_name(name)}{SUFFIX}"
        # Windows and macOS take names that differ only in case for one file.
        if (other := self._claimed.setdefault(path.name.lower(), name)) != name:
            remedy = "Name a folder as --output." if self._one_file else "Rename one of them."
            raise ConfigError(
                f"The behaviors {other!r} and {name!r} cannot both be recorded in {path}. {remedy}"
            )
        self._check(path)
        return path

    def write(self, name: str, rows: _EpisodeRows) -> None:
        self._check(rows.path)  # It may have appeared during play.
        try:
            with replacing(rows.path) as file:
                file.writelines(encode_demo(name, rows.spec, *rows.by_episode()))
                check_file_size(rows.path, [file.tell()])
        except OSError as error:
            raise _unwritable(rows.path, error) from error

    def _check(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            taken = path.exists()
        except OSError as error:
            raise _unwritable(path, error) from error
        if taken and not self._overwrite:
            raise ConfigError(
                f"{path} exists already. Choose another --output, or pass --force to replace it."
            )


def _unwritable(path: Path, error: OSError) -> DemoError:
    return DemoError(f"Cannot write {path}: {error}. Choose another --output.")
