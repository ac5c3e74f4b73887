"""The kinds of work that are raced, and who runs each."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.process import Result, measured
from benchmarks.speed.unity import SPARRING, Scene, race

OURS, TUNED, AUTO, CEILING = "Sparring", "Sparring, tuned", "Sparring, auto", "No policy, no learning"
OWN_ENCODER = "Sparring, a user's encoder"
TRAINERS = {
    OURS: SPARRING,
    TUNED: [*SPARRING, "--preset=tuned"],
    AUTO: [*SPARRING, "--preset=auto"],
    CEILING: [sys.executable, "-m", "benchmarks.speed.ceiling"],
}
REAL_PACE_MS = 10  # that a real game takes for a step
QUICK_PACE_MS, QUICK_PACE_STEPS = 5, {"ball": 20_000, "wide": 27_000, "recall": 12_000}
SLOW_GAME_MS, SLOW_GAME_STEPS = 20, 6000  # for each player

Contender = Callable[[int], Result]  # from a seed


class Tools(NamedTuple):
    """What is not part of this repository. Work that needs a missing peer is left out."""

    mlagents: str | None  # ML-Agents' own mlagents-learn
    standin: Path | None  # Without it, the project's fake game is played.
    sb_python: str | None  # a Python with stable-baselines3 and sbx-rl
    rltools_python: str | None


class Row(NamedTuple):
    title: str
    contenders: dict[str, Contender]


def races(tools: Tools) -> dict[str, Row]:
    """Each row has peers first, in the order in which they run."""
    rows = _unity_races(tools.mlagents, tools.standin) if tools.mlagents else {}
    peers = dict.fromkeys(["SB3", "SBX"], tools.sb_python) if tools.sb_python else {}
    with_rltools = peers | ({"RLtools": tools.rltools_python} if tools.rltools_python else {})
    for algorithm, title, pythons in (
        ("ppo", "PPO on CartPole-v1", peers),
        ("sac", "SAC on Pendulum-v1", with_rltools),
    ):
        runs = {
            name: partial(_printed, python, "gym", name, algorithm)
            for name, python in (pythons | {OURS: sys.executable}).items()
        }
        rows |= {f"gym-{algorithm}": Row(title, runs)} if pythons else {}
    return rows


def probes(tools: Tools) -> dict[str, dict[str, Contender]]:
    """Figures that have no peer."""
    ball, python = Scene("ball", tools.standin), sys.executable
    return {
        "kernel": {OURS: partial(_printed, python, "kernel")},
        **{name: {OURS: partial(_printed, python, "updates", name)} for name in ("layers", "groups", "auto")},
        "start": {
            "help": partial(_timed, "-m", "sparring", "--help"),
            "torch": partial(_timed, "-c", "import torch"),
            "one step": partial(race, SPARRING, ball, max_steps=1),
            "cold": partial(_with_cold_kernels, ball),
        },
        "slow": {str(count): partial(slow_game, tools.standin, count, players=count) for count in (1, 8)},
    }


def paced(tools: Tools) -> dict[str, dict[str, Contender]]:
    """The scenes that have a reward target, at a real game's pace. Each run is cut short, with its schedules intact."""
    minutes = {"ball": 0.8, "crowd": 1.5, "recall": 0.3, "grid": 0.7}
    rows: dict[str, dict[str, Contender]] = {}
    for name, limit in minutes.items():
        scene = Scene(name, tools.standin, delay_ms=REAL_PACE_MS)
        trainers = {each: [*TRAINERS[each], f"--max-minutes={limit}"] for each in (AUTO, TUNED)}
        trainers |= {"mlagents": [tools.mlagents]} if tools.mlagents else {}
        rows[f"paced-{name}"] = {each: partial(race, command, scene) for each, command in trainers.items()}
    return rows


def waits(tools: Tools) -> dict[str, dict[str, Contender]]:
    """How long a quick game waits for its trainer."""
    runs = {
        CEILING: partial(race, TRAINERS[CEILING]),
        TUNED: partial(race, TRAINERS[TUNED]),
        f"{TUNED}, threaded": partial(race, TRAINERS[TUNED], threaded=True),
        f"{AUTO}, --compute-ms 0.25": partial(race, [*TRAINERS[AUTO], "--compute-ms=0.25"]),
    }
    scenes = (Scene(name, tools.standin, delay_ms=QUICK_PACE_MS) for name in QUICK_PACE_STEPS)
    return {
        f"waits-{scene.name}": {
            name: partial(run, scene, max_steps=QUICK_PACE_STEPS[scene.name]) for name, run in runs.items()
        }
        for scene in scenes
    }


def _unity_races(mlagents: str, standin: Path | None) -> dict[str, Row]:
    def row(title: str, scene: Scene, *others: str, **more: Contender) -> Row:
        commands = {"mlagents": [mlagents]} | {name: TRAINERS[name] for name in (OURS, *others)}
        return Row(title, {name: partial(race, each, scene) for name, each in commands.items()} | more)

    def own_encoder(scene: Scene, sensor: str, kind: str) -> dict[str, Contender]:
        network = {"num_layers": 1, "encoders": {sensor: f"benchmarks.speed.encoders:{kind}"}}
        return {OWN_ENCODER: partial(race, SPARRING, scene, network_settings=network)}

    ball, grid = Scene("ball", standin), Scene("grid", standin)
    vector, camera = ("VectorSensor", "CameraSensor") if standin else ("vector", "camera")
    return {
        "ball": row("ball", ball, CEILING, TUNED, **own_encoder(ball, vector, "FirstLayer")),
        "crowd": row("crowd", Scene("crowd", standin), CEILING),
        "players": row("ball, 4 players", ball._replace(players=4), CEILING),
        "sac": row("ball, SAC", ball._replace(config="ball-sac")),
        "wide": row("wide", Scene("wide", standin), CEILING),
        "recall": row("recall", Scene("recall", standin), CEILING),
        "grid": row("grid", grid, CEILING, **own_encoder(grid, camera, "SimpleCamera")),
        "teams": row("POCA, teams of 4", Scene("teams", None)),
    }


def _printed(python: str, module: str, *arguments: object) -> Result:
    """What a module of this package prints. Its last argument is the seed."""
    output, megabytes = measured([python, "-m", f"benchmarks.speed.{module}", *map(str, arguments)], {})
    (line,) = (line for line in output.splitlines() if line.startswith('{"'))
    return json.loads(line) | {"memory": megabytes}


def _timed(*arguments: object) -> Result:
    """Run Python on all but the last, which is the seed."""
    before = time.perf_counter()
    _, megabytes = measured([sys.executable, *map(str, arguments[:-1])], {})
    return {"seconds": time.perf_counter() - before, "memory": megabytes}


def _with_cold_kernels(scene: Scene, seed: int) -> Result:
    with tempfile.TemporaryDirectory() as empty:
        return race(SPARRING, scene, seed, variables={"NUMBA_CACHE_DIR": empty}, max_steps=1)


def slow_game(
    standin: Path | None, games: int, seed: int, trainer: Sequence[str] = SPARRING, players: int = 1
) -> Result:
    """`games` counts all the players. They learn at a rate of 0, since falls cost the stand-in extra exchanges."""
    scene = Scene("ball", standin, players=players, delay_ms=SLOW_GAME_MS)
    idle = {"buffer_size": SLOW_GAME_STEPS // 3, "learning_rate": 0}
    return race(trainer, scene, seed, max_steps=SLOW_GAME_STEPS * games, hyperparameters=idle)
