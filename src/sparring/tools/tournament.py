"""Playing a tournament, and training a best response to a player."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.checkpoints.lineups import Lineup, PlayerSource, player_name
from sparring.errors import ConfigError
from sparring.run import run_training
from sparring.tools.duel import duel
from sparring.tools.evaluate import Evaluator
from sparring.tools.standings import TOURNAMENT_FILE, Exploit, Tournament
from sparring.training.configure import run_settings

logger = logging.getLogger(__name__)

MOST_PLAYERS = 32
_MOST_CHECKPOINTS = 10  # of one run
_SAME_STEP = 0.01  # A checkpoint that is so near the last, as a share of the run, is the same player.


def play_tournament(
    evaluator: Evaluator, sources: Sequence[PlayerSource], episodes: int, exploit_steps: int | None = None
) -> Tournament:
    """Each pair plays `episodes` on each side. With `exploit_steps`, each source also meets a best response."""
    if len(sources) > MOST_PLAYERS:
        raise ConfigError(
            f"That is {len(sources)} players, and a tournament holds {MOST_PLAYERS}. Name fewer."
        )
    named, players = _load(evaluator, sources)
    if len(players) < 2 and not exploit_steps:
        raise ConfigError(
            "A tournament needs two players or more, or a run with several checkpoints. "
            "Add another, such as baseline:random, or pass --exploit."
        )
    played, pairs = {}, list(combinations(players, 2))
    with evaluator.open_game(list(players.values())) as env:
        if not pairs:  # A game or a model that does not fit is then refused before any training.
            (only,) = players.values()
            duel(evaluator, only, only, 1, env)
        for number, (first, second) in enumerate(pairs, 1):
            tally = played[first, second] = duel(
                evaluator, players[first], players[second], episodes, env
            ).overall
            logger.info(
                "Pair %d of %d, %s against %s: %s.", number, len(pairs), first, second, tally.describe()
            )
    exploits = {
        name: _exploit(evaluator, name, lineup, exploit_steps, episodes)
        for name, lineup in named.items()
        if exploit_steps
    }
    return replace(Tournament.of(played), exploits=exploits)


def usual_place(sources: Sequence[PlayerSource]) -> Path | None:
    """Where `sparring report` finds a tournament: in the first run that one of its players comes from."""
    paths = (each for each in sources if isinstance(each, Path) and each.exists())
    folders = (RunFolder(folder) for path in paths for folder in [path, *path.absolute().parents[:3]])
    return next((each.path / TOURNAMENT_FILE for each in folders if each.configuration.is_file()), None)


def _load(
    evaluator: Evaluator, sources: Sequence[PlayerSource]
) -> tuple[dict[str, Lineup], dict[str, Lineup]]:
    """Those that were named, and all who play: the only run among them brings its earlier checkpoints."""
    named: dict[str, Lineup] = {}
    for place, source in enumerate(sources):
        name = player_name(source)
        named[f"{name} ({place + 1})" if name in named else name] = evaluator.load(source, seed_offset=place)
    runs = [each for each in sources if isinstance(each, Path) and RunFolder(each).newest_checkpoints()]
    earlier = _earlier_checkpoints(runs[0]) if len(runs) == 1 else {}
    players = dict(named)
    for step, files in earlier.items():
        lineups = [evaluator.load(file, seed_offset=len(players)) for file in files]
        players[f"{runs[0]} at {step:,}"] = Lineup([model for each in lineups for model in each.models])
    return named, players


def _earlier_checkpoints(run: Path) -> dict[int, list[Path]]:
    """By step, a file for each behavior. Several behaviors are saved at different steps, so each gives its nearest."""
    folder, newest = RunFolder(run), list(map(read_checkpoint, find_checkpoints(run)))
    saved = {each.behavior: np.array(folder.numbered_steps(each.behavior)) for each in newest}
    if not all(map(len, saved.values())):
        return {}
    leader = max(newest, key=lambda each: len(saved[each.behavior]))
    steps = saved[leader.behavior]
    steps = steps[steps < (1 - _SAME_STEP) * leader.step]
    chosen = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_CHECKPOINTS - 1)).round().astype(int)]
    return {
        step: [folder.numbered(name, own[abs(own - step).argmin()], ".pt") for name, own in saved.items()]
        for step in chosen.tolist()
    }


def _exploit(evaluator: Evaluator, name: str, frozen: Lineup, steps: int, episodes: int) -> Exploit:
    """Train from scratch against this player alone, with the auto preset, and score the result."""
    logger.info("Training a best response to %s for %s steps.", name, f"{steps:,}")
    game, engine = evaluator.settings, evaluator.engine
    config = game.model_dump(include={"env_settings", "engine_settings"}, exclude_unset=True)
    lessons = {
        name: game.environment_parameters[name].curriculum[at]
        for name, at in evaluator.lessons([frozen]).items()
    }
    config["environment_parameters"] = {
        parameter: {"curriculum": [lesson.model_dump(exclude={"completion_criteria"})]}
        for parameter, lesson in lessons.items()
    }
    with tempfile.TemporaryDirectory(prefix="sparring-", ignore_cleanup_errors=True) as folder:
        overrides = {
            "preset": "auto",
            "opponent": name,
            "max_steps": steps,
            "env_settings": {"seed": evaluator.seed},
            "checkpoint_settings": {"results_dir": folder, "run_id": "best-response"},
        }
        settings = run_settings(
            config | {"default_settings": {"max_steps": steps}}, engine.default_config(), overrides
        )
        run = run_training(settings, live=False, engine=engine, opponents={name: frozen})
        if run.interrupted:
            raise KeyboardInterrupt
        with evaluator.open_game([frozen]) as env:
            outcome = duel(evaluator, evaluator.load(run.folder, seed_offset=-1), frozen, episodes, env)
    return Exploit(steps, outcome.overall, outcome.overall.points, outcome.reward)
