"""One training run on a game that speaks Unity's protocol. The game keeps the clock and the score."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.process import Result, measured
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player

SPARRING = [sys.executable, "-m", "sparring", "train"]


class Game(NamedTuple):
    """How to start a player so that it writes its report into a given folder."""

    flags: list[str]
    variables: dict[str, str]


def standin_game(folder: Path, scene: str, reports: str, delay_ms: int = 0) -> Game:
    variables = {"STANDIN_SCENE": scene, "STANDIN_REPORTS": reports, "STANDIN_DELAY_MS": str(delay_ms)}
    # It runs on the first Python in PATH, which needs gRPC.
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return Game([f"--env={folder / 'game.x86_64'}"], variables | {"PYTHONDONTWRITEBYTECODE": "1"})


def fake_game(scene: str, reports: str) -> Game:
    arguments = ["--scene", scene, "--report", str(Path(reports, "{port}.json"))]
    return Game([f"--env={write_player(reports)}", "--env-args", *arguments], {})


def race(
    trainer: Sequence[str],
    config: Path,
    scene: str,
    standin: Path | None,
    seed: int,
    *,
    players: int = 1,
    delay_ms: int = 0,
    results: Path | None = None,
) -> Result:
    """Train once on a scene of the stand-in, or of the project's fake game if `standin` is None."""
    with tempfile.TemporaryDirectory() as scratch:
        game = (
            fake_game(scene, scratch) if standin is None else standin_game(standin, scene, scratch, delay_ms)
        )
        command = [
            *trainer,
            str(config),
            f"--results-dir={results or Path(scratch, 'results')}",
            f"--seed={seed}",
            "--no-graphics",
        ]
        command += [f"--num-envs={players}", f"--base-port={free_ports(players)}", *game.flags]
        launched = time.time()
        _, megabytes = measured(command, game.variables)
        files = sorted(Path(scratch).glob("*.json"))
        reports = [json.loads(file.read_bytes()) for file in files]
        ended = files[0].stat().st_mtime
    if faults := [fault for report in reports for fault in report["faults"]]:
        sys.exit(f"The game found faults in the replies of {trainer[0]}: {faults}")
    return _result(reports) | {"memory": megabytes, "first action": ended - reports[0]["seconds"] - launched}


def _result(reports: Sequence[Mapping[str, float]]) -> Result:
    rewards = [each["final_reward"] for each in reports if each["final_reward"] is not None]
    return {
        "speed": sum(each["steps_per_second"] for each in reports),
        "reward": statistics.mean(rewards) if rewards else None,
        "steps to target": reports[0].get("steps_to_target"),
        "seconds to target": reports[0].get("seconds_to_target"),
    }
