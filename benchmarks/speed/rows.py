"""The kinds of work that are raced, and who runs each."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.speed.process import Result, measured
from benchmarks.speed.unity import SPARRING, race

CONFIGS = Path(__file__).parents[1]
OURS, TUNED, CEILING = "Sparring", "Sparring, tuned", "No policy, no learning"
AUTO = "Sparring, auto"
REAL_PACE_MS = 10  # that a real game takes for a step
SLOW_GAME_MS, SLOW_GAME_STEPS = 20, 6000  # for each player

Contender = Callable[[int], Result]  # from a seed


class Tools(NamedTuple):
    """What is not part of this repository. Work that needs a missing one is left out."""

    mlagents: str | None  # ML-Agents' own mlagents-learn
    standin: Path | None
    sb_python: str | None  # a Python with stable-baselines3 and sbx-rl


class Row(NamedTuple):
    title: str
    contenders: dict[str, Contender]


def races(tools: Tools) -> dict[str, Row]:
    """Each row has peers first, in the order in which they run."""
    rows = {}
    if tools.mlagents and tools.standin:
        rows |= _standin_races(tools.mlagents, tools.standin)
    if tools.mlagents:
        on_teams = _pair(tools.mlagents, CONFIGS / "teams.yaml", "teams", None)
        rows["teams"] = Row("POCA, teams of 4", on_teams)
    if tools.sb_python:
        for algorithm, title in (("ppo", "PPO on CartPole-v1"), ("sac", "SAC on Pendulum-v1")):
            pythons = {"SB3": tools.sb_python, "SBX": tools.sb_python, OURS: sys.executable}
            runs = {name: partial(_gym, python, name, algorithm) for name, python in pythons.items()}
            rows[f"gym-{algorithm}"] = Row(title, runs)
    return rows


def probes(tools: Tools) -> dict[str, dict[str, Contender]]:
    """Figures that have no peer."""
    found: dict[str, dict[str, Contender]] = {"kernel": {OURS: _kernel}, "help": {OURS: _help}}
    if tools.standin:
        found["slow"] = {
            str(players): partial(slow_game, tools.standin, players, players=players) for players in (1, 8)
        }
    return found


def paced(tools: Tools) -> dict[str, dict[str, Contender]]:
    """The stand-in's scenes that have a reward target, at a real game's pace, each with its usual config."""
    if tools.standin is None:
        return {}
    trainers = {AUTO: [*SPARRING, "--preset=auto"], TUNED: [*SPARRING, "--preset=tuned"]}
    if tools.mlagents:
        trainers["mlagents"] = [tools.mlagents]
    configs = {"ball": "ball", "crowd": "ball", "recall": "recall", "grid": "grid"}
    return {
        f"paced-{scene}": {
            name: partial(
                race,
                command,
                tools.standin / "configs" / f"{config}.yaml",
                scene,
                tools.standin,
                delay_ms=REAL_PACE_MS,
            )
            for name, command in trainers.items()
        }
        for scene, config in configs.items()
    }


def _standin_races(mlagents: str, standin: Path) -> dict[str, Row]:
    def pair(scene: str, config: str, players: int = 1) -> dict[str, Contender]:
        return _pair(mlagents, standin / "configs" / f"{config}.yaml", scene, standin, players)

    ball, idle = standin / "configs/ball.yaml", [sys.executable, "-m", "benchmarks.speed.ceiling"]
    tuned = partial(race, [*SPARRING, "--preset=tuned"], ball, "ball", standin)
    ceiling = {scene: {CEILING: partial(race, idle, ball, scene, standin)} for scene in ("ball", "crowd")}
    return {
        "ball": Row("ball", pair("ball", "ball") | ceiling["ball"] | {TUNED: tuned}),
        "crowd": Row("crowd", pair("crowd", "ball") | ceiling["crowd"]),
        "players": Row("ball, 4 players", pair("ball", "ball", players=4)),
        "sac": Row("ball, SAC", pair("ball", "ball-sac")),
        "wide": Row("wide", pair("wide", "wide")),
        "recall": Row("recall", pair("recall", "recall")),
        "grid": Row("grid", pair("grid", "grid")),
    }


def _pair(
    mlagents: str, config: Path, scene: str, standin: Path | None, players: int = 1
) -> dict[str, Contender]:
    commands = {"mlagents": [mlagents], OURS: SPARRING}
    return {
        name: partial(race, each, config, scene, standin, players=players) for name, each in commands.items()
    }


def _gym(python: str, trainer: str, algorithm: str, seed: int) -> Result:
    return _printed([python, "-m", "benchmarks.speed.gym", trainer, algorithm, str(seed)])


def _kernel(seed: int) -> Result:
    return _printed([sys.executable, "-m", "benchmarks.speed.kernel"])


def _printed(command: list[str]) -> Result:
    output, megabytes = measured(command, {})
    (line,) = (line for line in output.splitlines() if line.startswith('{"'))
    return json.loads(line) | {"memory": megabytes}


def _help(seed: int) -> Result:
    before = time.perf_counter()
    measured([sys.executable, "-m", "sparring", "--help"], {})
    return {"seconds": time.perf_counter() - before}


def slow_game(
    standin: Path, games: int, seed: int, trainer: Sequence[str] = SPARRING, players: int = 1
) -> Result:
    """`games` counts all the players. They learn at a rate of 0, since falls cost the stand-in extra exchanges."""
    settings = yaml.safe_load((standin / "configs/ball.yaml").read_bytes())
    (behavior,) = settings["behaviors"].values()
    behavior["max_steps"] = SLOW_GAME_STEPS * games
    behavior["hyperparameters"] |= {"buffer_size": SLOW_GAME_STEPS // 3, "learning_rate": 0}
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "slow.yaml")).write_text(yaml.safe_dump(settings), encoding="utf-8")
        return race(trainer, config, "ball", standin, seed, players=players, delay_ms=SLOW_GAME_MS)
