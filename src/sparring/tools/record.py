"""Recording trained models as demonstrations."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparring.checkpoints.names import file_name
from sparring.config.settings import RunSettings
from sparring.demos import limits
from sparring.demos.framing import SUFFIX
from sparring.demos.limits import DemoError
from sparring.demos.write import encode_demo
from sparring.engines.catalog import Factory
from sparring.engines.forwarding import Forwarding
from sparring.engines.protocol import Env
from sparring.errors import ConfigError
from sparring.experience.roster import Roster
from sparring.files import replacing
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Report, Steps
from sparring.tools.evaluate import game_for, play
from sparring.tools.models import load_models
from sparring.tools.trials import Score


@dataclass(frozen=True)
class Recorded:
    """One behavior's file, and how its episodes went."""

    path: Path
    score: Score


def record_models(
    path: Path,
    settings: RunSettings,
    episodes: int,
    output: Path,
    *,
    deterministic: bool = False,
    overwrite: bool = False,
    factory: Factory | None = None,
    import_encoders: bool = False,
) -> dict[str, Recorded]:
    """Write the episodes that `evaluate_models` would score to a `.demo` file, or to one a behavior in a folder."""
    destination = _Destination(output, overwrite)
    seed = settings.env_settings.real_seed()
    models = load_models(path, deterministic=deterministic, seed=seed, import_encoders=import_encoders)
    with game_for(models, settings, seed, factory) as env:
        recorder = _Recorder(env, episodes, destination)
        scores = play(recorder, models, episodes)
    for name, tape in recorder.tapes.items():
        destination.write(name, tape)
    return {name: Recorded(recorder.tapes[name].path, score) for name, score in scores.items()}


class _Tape:
    """The rows of the first episodes of one behavior that begin."""

    def __init__(self, path: Path, spec: BehaviorSpec, episodes: int) -> None:
        self.path, self.spec, self._episodes = path, spec, episodes
        self._roster = Roster()
        self._steps: list[Steps] = []
        self._answers: list[Actions] = []  # for the deciding rows of `_steps`
        self._waiting = np.empty(0, bool)  # [D] which of the last batch's deciding rows were kept
        self._rows = 0

    def see(self, steps: Steps) -> None:
        arrivals, _ = self._roster.admit(steps, 0)
        episode = arrivals.life["birth"]
        wanted = episode < self._episodes
        self._waiting = wanted[arrivals.steps.ending == DECIDING]
        if not wanted.any():
            return
        kept = arrivals.steps.take(wanted)
        kept.agent = episode[wanted]
        # A reward that comes before any action belongs to none.
        is_first = arrivals.life["age"][wanted] == 0
        kept.reward[is_first] = kept.group_reward[is_first] = 0
        self._steps.append(kept)
        self._rows += len(kept)
        limits.check_decoded_size(self.path, self.spec, self._rows)

    def answer(self, actions: Actions) -> None:
        if self._waiting.any():
            self._answers.append(Actions(actions.continuous[self._waiting], actions.discrete[self._waiting]))

    def episodes(self) -> tuple[Steps, Actions]:
        """The rows, episode by episode, and the action after each."""
        steps = Steps.join(self._steps)
        # An agent can decide and end in the very last report. The game never gets that action: it stays zero.
        answered = np.flatnonzero(steps.ending == DECIDING)[
            : sum(len(each.discrete) for each in self._answers)
        ]
        continuous = np.zeros((len(steps), self.spec.continuous), np.float32)
        discrete = np.zeros((len(steps), len(self.spec.branches)), np.int64)
        if self._answers:
            continuous[answered], discrete[answered] = map(np.concatenate, zip(*self._answers, strict=True))
        order = np.argsort(steps.agent, kind="stable")
        return steps.take(order), Actions(continuous[order], discrete[order])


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

    def write(self, name: str, tape: _Tape) -> None:
        self._check(tape.path)  # It may have appeared during play.
        try:
            with replacing(tape.path) as file:
                file.writelines(encode_demo(name, tape.spec, *tape.episodes()))
                limits.check_file_size(tape.path, [file.tell()])
        except OSError as error:
            raise _unwritable(tape.path, error) from error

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


class _Recorder(Forwarding):
    """An `Env` that copies what passes through it onto a tape for each behavior."""

    def __init__(self, env: Env, episodes: int, destination: _Destination) -> None:
        super().__init__(env)
        self._episodes, self._destination = episodes, destination
        self.tapes: dict[str, _Tape] = {}

    def reset(self) -> Report:
        return self._note(self._env.reset())

    def step(self, actions: Mapping[str, Actions]) -> Report:
        for name, chosen in actions.items():
            self.tapes[name].answer(chosen)
        return self._note(self._env.step(actions))

    def _note(self, report: Report) -> Report:
        for name, steps in report.steps.items():
            if self.behaviors[name].screen is not None:
                raise DemoError(f"{name!r} reads feature layers, which a .demo file cannot hold.")
            if name not in self.tapes:
                self.tapes[name] = _Tape(self._destination.claim(name), self.behaviors[name], self._episodes)
            self.tapes[name].see(steps)
        return report
