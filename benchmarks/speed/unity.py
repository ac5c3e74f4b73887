"""One training run on a game that speaks Unity's protocol. The game keeps the clock and the score."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.speed.process import Result, measured
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player

SPARRING = [sys.executable, "-m", "sparring", "train"]
# The fake game's scene for each of the stand-in's, and its target: this mean over so many episodes in a row.
FAKE_SCENES = {
    "ball": (["--scene=balance"], 90, 12),
    "crowd": (["--scene=balance", "--agents=120"], 90, 120),
    "wide": (["--scene=puppet"], 45, 100),
    "recall": (["--scene=corridor"], 0.9, 200),
    "grid": (["--scene=crane"], 0.8, 100),
    "teams": (["--scene=teams"], 0.9, 100),
}


class Scene(NamedTuple):
    """One of the stand-in player's if its folder is given, or else the one of that shape in the project's fake game."""

    name: str
    standin: Path | None
    config: str = ""  # By default the scene's own.
    players: int = 1
    delay_ms: int = 0  # that the game takes for a step

    def settings(self, **changes: Any) -> dict[str, Any]:
        """Its config, with `changes` to the behavior. A section keeps its other keys."""
        name = self.config or {"crowd": "ball"}.get(self.name, self.name)
        file = (self.standin or Path(__file__).parent) / "configs" / f"{name}.yaml"
        settings = yaml.safe_load(file.read_bytes())
        (behavior,) = settings["behaviors"].values()
        behavior |= {
            key: behavior[key] | new if isinstance(new, dict) else new for key, new in changes.items()
        }
        return settings

    def launch(self, reports: str) -> tuple[list[str], dict[str, str]]:
        """The trainer's last flags and its variables, for a player that writes its report into that folder."""
        if self.standin is None:
            options = *FAKE_SCENES[self.name][0], f"--delay={self.delay_ms / 1000}"
            return [f"--env={write_player(reports, *options, f'--report={reports}/{{port}}.json')}"], {}
        variables = {
            "STANDIN_SCENE": self.name,
            "STANDIN_REPORTS": reports,
            "STANDIN_DELAY_MS": str(self.delay_ms),
        }
        # It runs on the first Python in PATH, which needs gRPC.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return [f"--env={self.standin / 'game.x86_64'}"], variables | {"PYTHONDONTWRITEBYTECODE": "1"}


def race(
    trainer: Sequence[str],
    scene: Scene,
    seed: int,
    *,
    results: Path | None = None,
    variables: Mapping[str, str] | None = None,
    **changes: Any,
) -> Result:
    """Train once, with `changes` to the behavior's settings."""
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config.yaml")).write_text(
            yaml.safe_dump(scene.settings(**changes)), "utf-8"
        )
        flags, own_variables = scene.launch(scratch)
        command = [
            *trainer,
            str(config),
            f"--results-dir={results or Path(scratch, 'results')}",
            f"--seed={seed}",
        ]
        command += [
            "--no-graphics",
            f"--num-envs={scene.players}",
            f"--base-port={free_ports(scene.players)}",
        ]
        launched = time.time()
        _, megabytes = measured([*command, *flags], {**own_variables, **(variables or {})})
        seconds, files = time.time() - launched, sorted(Path(scratch).glob("*.json"))
        reports = [json.loads(file.read_bytes()) for file in files]
    if faults := [fault for report in reports for fault in report["faults"]]:
        sys.exit(f"The game found faults in the replies of {trainer[0]}: {faults}")
    first = (
        reports[0]
        if scene.standin
        else reports[0] | _first_at_target(reports[0], *FAKE_SCENES[scene.name][1:])
    )
    rewards = [each["final_reward"] for each in reports if each["final_reward"] is not None]
    return {
        "speed": sum(each["steps_per_second"] or 0 for each in reports),
        "reward": statistics.mean(rewards) if rewards else None,
        "steps to target": first.get("steps_to_target"),
        "seconds to target": first.get("seconds_to_target"),
        "waiting": first["seconds"] and first["waited_seconds"] / first["seconds"],
        "memory": megabytes,
        "seconds": seconds,
    }


def _first_at_target(report: Mapping[str, Any], target: float, window: int) -> dict[str, float]:
    returns = [total for _, _, total in report["episodes"]]
    for end in range(window, len(returns) + 1):
        if sum(returns[end - window : end]) >= target * window:
            steps, seconds, _ = report["episodes"][end - 1]
            return {"steps_to_target": steps, "seconds_to_target": seconds}
    return {}
