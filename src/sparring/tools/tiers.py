"""Tiers of difficulty: one policy at several temperatures, each found by playing it."""

import copy
import json
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import file_name
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import policy_model
from sparring.errors import CheckpointError, ConfigError, ExportError
from sparring.export.gdscript import policy_script
from sparring.export.model import export_policy
from sparring.nets.policy import Policy
from sparring.steps import Array
from sparring.tools.estimates import Estimate
from sparring.tools.evaluate import Evaluator
from sparring.tools.referee import Referee, is_clearly_above, share_of_gain
from sparring.tools.shipping import as_shipped, check_free, write_file, write_models

logger = logging.getLogger(__name__)

RECORD_FILE = "tiers.json"
_VERSION = 1

_MOST_TIERS = 20
_USUAL_GAP = 0.75
_HOTTEST = 1e5  # At this temperature, any policy plays about at random.
_TRIES, _BISECTIONS = 16, 6
_NEAR = 0.12  # of a try's result to the wanted one
_RATING_EPISODES = 5  # times those of one try
_TOLERANCE = 0.07

Policies = dict[str, Policy]  # by behavior


@dataclass(frozen=True)
class Tier:
    """One level of difficulty."""

    files: list[Path]  # one for each behavior
    temperature: float
    asked: float | None  # None for the weakest of a game with opponents
    measured: Estimate | None  # the same, as its files played in fresh episodes


@dataclass(frozen=True)
class Tiers:
    """The tiers of a run, the weakest first.

    Their `measure` is the share of the `points` taken from the tier below or, in a game without opponents, the share
    of the `gain` in reward from random play to the run's own.
    """

    measure: Literal["points", "gain"]
    tiers: dict[str, Tier]
    episodes: int  # behind each measured figure
    seed: int


def make_tiers(
    evaluator: Evaluator,
    run: Path,
    folder: Path,
    names: Sequence[str],
    *,
    gaps: Sequence[float] = (),
    shares: Sequence[float] = (),
    episodes: int,
    overwrite: bool,
) -> Tiers:
    """Write a model for each of the `names`, and the record. Nothing is written unless all can be had."""
    _check_request(names, gaps, shares)
    policies, best = _load_policies(evaluator, run), evaluator.load(run)
    export = partial(_export, policies)
    export(1.0)  # A policy that has no ONNX form is refused before any play.
    check_free([*(folder / f"{name}.onnx" for name in names), folder / RECORD_FILE], overwrite)
    rng, rated = np.random.default_rng(evaluator.seed), _RATING_EPISODES * episodes

    def players_at(temperature: float) -> Lineup:
        hot = _heated(policies, temperature)
        return Lineup([policy_model(name, each, False, rng) for name, each in hot.items()])

    with evaluator.open_game([best]) as env:
        referee = Referee(evaluator, env, best)
        if shares if referee.opposed else gaps:
            raise ConfigError(
                "This game has opponents, so tiers are set by --gaps, not --shares."
                if referee.opposed
                else "This game has no opponents, so tiers are set by --shares, not --gaps."
            )
        ladder = _Ladder(referee, players_at, episodes)
        asked: Sequence[float | None]
        if referee.opposed:
            gaps = gaps if len(gaps) > 1 else list(gaps or [_USUAL_GAP]) * (len(names) - 1)
            asked, temperatures = [None, *gaps], ladder.by_points(names, gaps)
        else:
            shares = shares or np.linspace(0, 1, len(names) + 1)[1:].tolist()
            asked, temperatures = shares, ladder.by_gain(names, shares)
        logger.info("Rating the files on %d fresh episodes each.", rated)
        files = [export(each) for each in temperatures]
        measured = ladder.rate([as_shipped(evaluator, each, place) for place, each in enumerate(files)])
    tiers = {
        name: Tier(
            write_models(folder / f"{name}.onnx", files[at]), temperatures[at], asked[at], measured[at]
        )
        for at, name in enumerate(names)
    }
    for name, temperature in zip(names, temperatures, strict=True):
        write_models(folder / f"{name}.gd", _scripts(_heated(policies, temperature)))
    outcome = Tiers("points" if referee.opposed else "gain", tiers, rated, evaluator.seed)
    write_file(folder / RECORD_FILE, _record(outcome, run, evaluator, folder))
    _warn_of_misses(outcome)
    return outcome


class _Ladder:
    """Searches for temperatures, and rates what they give. `at` makes the players of one."""

    def __init__(self, referee: Referee, at: Callable[[float], Lineup], episodes: int) -> None:
        self._referee, self._at, self._episodes = referee, at, episodes
        self._rated = _RATING_EPISODES * episodes
        self._range: tuple[Estimate, Estimate] | None = None  # of scores: the run's own, and random play's

    def by_points(self, names: Sequence[str], gaps: Sequence[float]) -> list[float]:
        """The temperatures at which each tier takes its share of the points from the one below."""
        temperatures = [1.0]
        for (name, above), gap in zip(reversed(list(pairwise(names))), reversed(gaps), strict=True):
            stronger = self._at(temperatures[0])
            most = self._referee.points(stronger, self._at(_HOTTEST), self._rated)
            if most.mean < gap:
                raise ConfigError(
                    f"The run is too weak for these tiers: {above} must take {gap:.0%} of the points from {name}, "
                    f"but it takes only {most.describe('.0%')} even from random play. Train for longer, or ask for "
                    "fewer tiers or smaller --gaps. In a game with much luck or many draws, large gaps do not exist."
                )

            def strength(temperature: float, stronger: Lineup = stronger) -> float:
                return 1 - self._referee.points(stronger, self._at(temperature), self._episodes).mean

            temperatures.insert(0, find_temperature(name, strength, 1 - gap, temperatures[0]))
        return temperatures

    def by_gain(self, names: Sequence[str], shares: Sequence[float]) -> list[float]:
        """The temperatures at which each tier has its share of the run's gain over random play."""
        best, floor = self._referee.score(self._at(1), self._rated), self._referee.floor(self._rated)
        if not is_clearly_above(best, floor):
            raise ConfigError(
                f"The run is too weak for tiers: it scores {best.describe()}, and random play {floor.describe()}. "
                "Train for longer."
            )
        self._range = best, floor

        def strength(temperature: float) -> float:
            return share_of_gain(self._referee.score(self._at(temperature), self._episodes), best, floor).mean

        if (least := strength(_HOTTEST)) > shares[0] + _TOLERANCE:
            raise ConfigError(
                f"{names[0]} must have {shares[0]:.0%} of the gain over random play, but at any temperature the "
                f"policy keeps {least:.0%}. Raise --shares."
            )
        pairs = zip(names, shares, strict=True)
        return [1.0 if share == 1 else find_temperature(name, strength, share, 1.0) for name, share in pairs]

    def rate(self, tiers: list[Lineup]) -> list[Estimate | None]:
        if self._range is None:
            return [
                None,
                *(self._referee.points(upper, lower, self._rated) for lower, upper in pairwise(tiers)),
            ]
        return [share_of_gain(self._referee.score(each, self._rated), *self._range) for each in tiers]


def find_temperature(name: str, strength: Callable[[float], float], wanted: float, coolest: float) -> float:
    """Where a noisy `strength`, which falls as the temperature rises, is as `wanted`. Bisection comes near."""
    low, high = math.log(coolest), math.log(_HOTTEST)
    tries, results = [low, high], [1.0, 0.0]
    for number in range(1, _TRIES + 1):
        guess = (
            (low + high) / 2
            if number <= _BISECTIONS
            else _crossing(np.array(tries), np.array(results), wanted)
        )
        tries.append(guess)
        results.append(strength(math.exp(guess)))
        low, high = (guess, high) if results[-1] > wanted else (low, guess)
        found = f"{results[-1]:.0%} at temperature {math.exp(guess):.3g}, where {wanted:.0%} is wanted"
        logger.info("%s, try %d of %d: %s.", name, number, _TRIES, found)
    return math.exp(_crossing(np.array(tries), np.array(results), wanted))


def _crossing(tries: Array, results: Array, wanted: float) -> float:
    """The mean of what the [T] tries that came near say of where the result is as `wanted`."""
    # Put in order and paired anew, they make a curve that only falls. It gives the slope, and bounds.
    least, most = np.interp([wanted + _NEAR / 2, wanted - _NEAR / 2], np.sort(results), np.sort(tries)[::-1])
    if not (near := abs(results - wanted) < _NEAR).any():
        return float(least + most) / 2
    return float(np.mean(tries[near] + (most - least) / _NEAR * (results[near] - wanted)).clip(least, most))


def _check_request(names: Sequence[str], gaps: Sequence[float], shares: Sequence[float]) -> None:
    if not 2 <= len(names) <= _MOST_TIERS:
        raise ConfigError(
            f"--names takes from 2 to {_MOST_TIERS} names, the weakest first, not {len(names)}."
        )
    if unsafe := [name for name in names if not name or file_name(name) != name]:
        raise ConfigError(
            f"The tier {unsafe[0]!r} cannot be a file's name on every system. Use letters and digits."
        )
    if len({name.lower() for name in names}) < len(names):
        raise ConfigError(f"The tiers {list(names)} have a name twice. Give each its own.")
    if len(gaps) not in (0, 1, len(names) - 1) or not all(0.5 < gap < 1 for gap in gaps):
        raise ConfigError(
            f"--gaps is {list(gaps)}. Give one share of the points for all tiers, or one for each above the weakest "
            f"({len(names) - 1}), between 0.5 and 1."
        )
    if shares and (
        len(shares) != len(names) or shares[-1] > 1 or not all(a < b for a, b in pairwise([0, *shares]))
    ):
        raise ConfigError(
            f"--shares is {list(shares)}. Give {len(names)} rising numbers, above 0 and up to 1."
        )


def _load_policies(evaluator: Evaluator, run: Path) -> Policies:
    if run.suffix.lower() == ".onnx" or not run.exists():
        problem = (
            "is an exported model, and tiers are made from weights" if run.exists() else "does not exist"
        )
        raise CheckpointError(f"{run} {problem}. Name a run's folder or a checkpoint (.pt).")
    checkpoints = map(read_checkpoint, find_checkpoints(run))
    return {
        each.behavior: each.build_policy(import_encoders=evaluator.import_encoders) for each in checkpoints
    }


def _heated(policies: Policies, temperature: float) -> Policies:
    copies = copy.deepcopy(policies)
    for policy in copies.values():
        policy.heads.apply_temperature(temperature)
    return copies


def _export(policies: Policies, temperature: float) -> dict[str, bytes]:
    """Under Deterministic Inference all tiers would play alike, so the weakened ones sample there too.

    Godot's loader never samples continuous actions, so there the strongest does as well.
    """
    return {
        name: export_policy(each, always_samples=temperature != 1 or each.spec.model_format == "godot")
        for name, each in _heated(policies, temperature).items()
    }


def _scripts(policies: Policies) -> dict[str, bytes]:
    """Those of a Godot game that GDScript covers."""
    scripts = {}
    for name in (name for name, each in policies.items() if each.spec.model_format == "godot"):
        with suppress(ExportError):
            scripts[name] = policy_script(policies[name], name).encode()
    return scripts


def _record(outcome: Tiers, run: Path, evaluator: Evaluator, folder: Path) -> bytes:
    tiers = {
        name: replace(tier, files=[file.relative_to(folder) for file in tier.files])
        for name, tier in outcome.tiers.items()
    }
    origin = {"version": _VERSION, "run": run, "game": evaluator.engine.env_path}
    return json.dumps(
        origin | asdict(replace(outcome, tiers=tiers)), indent=2, default=Path.as_posix
    ).encode()


def _warn_of_misses(outcome: Tiers) -> None:
    for name, tier in outcome.tiers.items():
        if tier.asked is not None and tier.measured and abs(tier.measured.mean - tier.asked) > _TOLERANCE:
            found = tier.measured.describe(".0%")
            logger.warning(
                "%s has %s, where %.0f%% was asked for. Raise --episodes.", name, found, 100 * tier.asked
            )
