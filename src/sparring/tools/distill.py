"""Training small students of a model, and measuring both."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np

from sparring.checkpoints.archive import warn_if_mixed
from sparring.checkpoints.checkpoint import Checkpoint, find_checkpoints, read_checkpoint
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import onnx_files
from sparring.config.behavior import SelfPlaySettings
from sparring.engines.base import Env
from sparring.errors import CheckpointError, ConfigError
from sparring.export.model import export_policy
from sparring.play.collector import Collector
from sparring.play.player import Player
from sparring.play.quarantine import Quarantined
from sparring.tools.estimates import Estimate
from sparring.tools.evaluate import Evaluator
from sparring.tools.referee import Referee, is_clearly_above, share_of_gain
from sparring.tools.shipping import as_shipped, check_free, write_file, write_models
from sparring.tools.student import Student

logger = logging.getLogger(__name__)

_ROUNDS = 20
# A small student that falls from the start spends its weights on states that good play never reaches.
_GUIDED_ROUNDS = 12  # over which the teacher hands over
# Of each round in turn. An opponent may play anything, and two good players would never show the student that.
_MISTAKES = 0.0, 0.2, 0.5
_TIMED_DECISIONS = 300
_ENOUGH_GAIN = 0.95


@dataclass(frozen=True)
class ModelFigures:
    """What an ONNX model costs, and how it plays."""

    kilobytes: float
    microseconds: float  # for one agent's decision, in ONNX Runtime on one core
    score: Estimate


@dataclass(frozen=True)
class Distillation:
    """A student beside its teacher.

    The `measure` of a score is the mean `reward` or, in a game with opponents, the share of the `points` against
    random play.
    """

    files: list[Path]  # the student's ONNX model, for each behavior
    measure: Literal["reward", "points"]
    teacher: ModelFigures
    student: ModelFigures
    random_score: Estimate
    kept: (
        Estimate | None
    )  # the student's share of the teacher's gain over random play; None if there is no gain
    against_teacher: Estimate | None  # its share of the points, in a game with opponents


def distill_model(
    evaluator: Evaluator,
    model: Path,
    output: Path,
    max_kb: float,
    *,
    steps: int,
    episodes: int,
    overwrite: bool,
) -> Distillation:
    """Write the student to `output`, and its checkpoint beside it."""
    if output.suffix.lower() != ".onnx":
        raise ConfigError(f"Cannot write {output}: end --output with .onnx.")
    teacher = evaluator.load(model)
    if not teacher.models:
        raise CheckpointError(
            f"{model} gives no probabilities to learn from. Name a run, a checkpoint or a model."
        )
    for written in (output, output.with_suffix(".pt"), output.with_suffix("")):
        if written.exists() and (written.samefile(model) or written.samefile(model.parent)):
            raise ConfigError(f"{written} is the teacher, or holds it. Choose another --output.")
    taught = _teacher_files(evaluator, model)
    check_free([output, output.with_suffix(".pt")], overwrite)
    with evaluator.open_game([teacher]) as env:
        referee = Referee(evaluator, env, teacher)
        students = _train(evaluator, env, teacher, int(max_kb * 1000), steps, referee.opposed)
        learned = {name: export_policy(each.policy) for name, each in students.items()}
        files = write_models(output, learned)
        for student in (
            students.values() if referee.opposed else ()
        ):  # Further training then finds its opponents.
            student.settings = student.settings.model_copy(update={"self_play": SelfPlaySettings()})
        _write_checkpoints(evaluator, students, files, evaluator.lessons([teacher]))
        logger.info("Scoring the teacher, the student and random play on %d episodes each.", episodes)
        lineups = [as_shipped(evaluator, each, place) for place, each in enumerate([taught, learned])]
        theirs, ours = (
            ModelFigures(
                sum(map(len, data.values())) / 1000, _latency(lineup), referee.score(lineup, episodes)
            )
            for data, lineup in zip([taught, learned], lineups, strict=True)
        )
        floor = referee.floor(episodes)
        duel = referee.points(lineups[1], lineups[0], episodes) if referee.opposed else None
    kept = share_of_gain(ours.score, theirs.score, floor) if is_clearly_above(theirs.score, floor) else None
    if kept is None:
        logger.warning("The teacher is not clearly better than random play, so the student cannot be either.")
    elif kept.mean < _ENOUGH_GAIN:
        logger.warning("The student keeps %s of the gain. Raise --max-kb or --steps.", kept.describe(".0%"))
    return Distillation(files, "points" if referee.opposed else "reward", theirs, ours, floor, kept, duel)


def _train(
    evaluator: Evaluator, env: Env, teacher: Lineup, most_bytes: int, steps: int, opposed: bool
) -> dict[str, Student]:
    rng, students = np.random.default_rng(evaluator.seed), dict[str, Student]()

    def collector_for(name: str, team: int | None) -> Collector:
        if name not in students:
            students[name] = Student(teacher.model_for(name, env), most_bytes, rng)
            logger.info("The student of %s has 2 x %d units.", name, students[name].policy.body.width)
        return students[name].collector

    game, player, decisions = Quarantined(env), Player(collector_for), 0
    for number in range(_ROUNDS):
        for student in students.values():
            student.mistakes = _MISTAKES[number % len(_MISTAKES)] * opposed
            student.guidance = max(1 - number / _GUIDED_ROUNDS, 0)
        report, began, ended = game.reset(), decisions, 0
        # A round ends with a reset. So it goes on until half its steps have led to an ending, or it is far too long.
        while decisions - began < steps / _ROUNDS * (1 if 2 * ended >= decisions - began else 4):
            actions, played = player.answer(report)
            decisions += sum(each.decisions for each in played)
            ended += sum(int(each.episodes.lengths.sum()) for each in played if each.episodes)
            report = game.step(actions)
        player.reset()
        loss = max(student.learn(number / _ROUNDS) for student in students.values())
        logger.info("Round %d of %d: %s steps, loss %.4f.", number + 1, _ROUNDS, f"{decisions:,}", loss)
    return students


def _teacher_files(evaluator: Evaluator, model: Path) -> dict[str, bytes]:
    """Its ONNX models, by behavior."""
    if files := onnx_files(model):
        return {each.stem: each.read_bytes() for each in files}
    models = {}
    for checkpoint in map(read_checkpoint, find_checkpoints(model)):
        warn_if_mixed(checkpoint)
        models[checkpoint.behavior] = export_policy(
            checkpoint.build_policy(import_encoders=evaluator.import_encoders)
        )
    return models


def _write_checkpoints(
    evaluator: Evaluator, students: Mapping[str, Student], files: list[Path], lessons: dict[str, int]
) -> None:
    """So that a student can have tiers, and be trained further."""
    for (name, student), file in zip(students.items(), files, strict=True):
        policy = student.policy
        saved = Checkpoint(
            name, policy.spec, student.settings, 0, evaluator.seed, policy.state_dict(), {}, lessons, {}
        )
        write_file(file.with_suffix(".pt"), saved.to_bytes())


def _latency(lineup: Lineup) -> float:
    """The median microseconds of the slowest model."""
    medians = []
    for model in lineup.models:
        observations = [np.zeros((1, *sensor.shape), sensor.dtype) for sensor in model.spec.sensors]
        masks, memory = (
            np.ones((1, sum(model.spec.branches)), bool),
            np.zeros((1, model.memory_size), np.float32),
        )
        times = []
        for _ in range(_TIMED_DECISIONS):
            start = time.perf_counter()
            model.actor(observations, masks, memory)
            times.append(time.perf_counter() - start)
        medians.append(median(times))
    return 1e6 * max(medians)
