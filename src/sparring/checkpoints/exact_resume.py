"""Saving all that is under way between two exchanges with a game, so that a stop and a resume change nothing.

Where that cannot be done, a resumed run begins new episodes, drops the steps since the last update, and says why.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from sparring.algorithms.base import Algorithm
from sparring.checkpoints.checkpoint import Checkpoint, UnstorableState, pack, read_checkpoint, unpack
from sparring.checkpoints.run import Run
from sparring.config.behavior import BOOKKEEPING, BehaviorSettings
from sparring.config.document import differences
from sparring.nets.custom import UserCode
from sparring.play.collector import Collector
from sparring.play.player import Player
from sparring.play.quarantine import Quarantined
from sparring.selfplay.league import League
from sparring.steps import Actions

logger = logging.getLogger(__name__)

_MOST_TABLE_BYTES = 64 << 20  # With more, every checkpoint would be slow to write.
_GAME_SETTINGS: dict[str, Any] = {
    "include": {"env_settings", "environment_parameters"},
    "exclude": {"env_settings": {"seed"}},
}
_SAVED_APART = "the behaviors were last saved at different times"


class _Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class _Behavior(Protocol):
    """What is read of a behavior in training."""

    @property
    def step(self) -> int: ...

    @property
    def settings(self) -> BehaviorSettings: ...

    @property
    def training(self) -> bool: ...

    @property
    def algorithm(self) -> Algorithm: ...


@dataclass(frozen=True)
class ExactResume:
    """Saves and loads `Checkpoint.rollout`, for a game that has `state_dict` and `load_state_dict`.

    The mappings are by behavior, and are read anew at each call, since behaviors are added as they appear.
    """

    run: Run
    env: Quarantined
    behaviors: Mapping[str, _Behavior]
    collectors: Mapping[str, Collector]
    player: Player
    league: League
    lessons: _Stateful
    fixed_opponents: _Stateful

    def state_dict(self, actions: Mapping[str, Actions], reset: bool) -> dict[str, Any]:
        """The state before the game is given `actions`, or is `reset`. If it cannot be had, the reason why."""
        tables = [collector.table for collector in self.collectors.values() if collector.table is not None]
        if sum(table.nbytes for table in tables) > _MOST_TABLE_BYTES:
            return {"missing": f"the steps since the last update took over {_MOST_TABLE_BYTES >> 20} MiB"}
        try:
            state = {
                "settings": self.run.settings.model_dump(mode="json", **_GAME_SETTINGS),
                "behaviors": {name: _progress(behavior) for name, behavior in self.behaviors.items()},
                "actions": {name: list(columns) for name, columns in actions.items()},
                "reset": reset,
                "game": self.env.state_dict(),
            }
            packed: dict[str, Any] = pack(state | self._trainer_state(), "rollout")
        except Exception as error:  # A user's code may raise anything, and the weights must be saved.
            logger.warning("The episodes that are under way cannot be saved: %s", _describe(error))
            return {"missing": f"they could not be saved: {_describe(error)}"}
        return packed

    def load(self, add_behavior: Callable[[str], object]) -> tuple[dict[str, Actions], bool]:
        """Put everything back as the run's checkpoints have it. Call it before the game's first reset.

        Returns the actions for the game's next step, and whether to reset it instead.
        """
        paths = self.run.folder.newest_checkpoints()
        checkpoints = {each.behavior: each for each in map(read_checkpoint, paths)}
        if not checkpoints:
            return {}, True
        state = max(checkpoints.values(), key=lambda checkpoint: checkpoint.step).rollout
        why = self._why_game_differs(state, checkpoints)
        if why is None:
            for name in state["behaviors"]:
                add_behavior(name)
            why = self._why_behaviors_differ(state, checkpoints) or self._load_or_undo(state)
        if why is not None:
            log_new_episodes(self.run, why)
            return {}, True
        logger.info("The episodes that were under way go on.")
        return {name: Actions(*columns) for name, columns in state["actions"].items()}, state["reset"]

    def _why_game_differs(self, state: dict[str, Any], checkpoints: Mapping[str, Checkpoint]) -> str | None:
        if "behaviors" not in state:
            return str(state.get("missing", "the run was not saved between two steps of this game"))
        if changes := _changes(state["settings"], self.run.settings, **_GAME_SETTINGS):
            return changes
        if state["behaviors"].keys() != checkpoints.keys():
            return _SAVED_APART
        # A game may know its behaviors only once it has begun, for which loading stands in.
        unknown = checkpoints.keys() - self.env.behaviors.keys()
        if unknown and (failure := _failure(self._load_game, state)):
            return failure
        changed = [name for name, each in checkpoints.items() if self.env.behaviors.get(name) != each.spec]
        return f"the sensors or actions of {', '.join(changed)} have changed" if changed else None

    def _why_behaviors_differ(
        self, state: dict[str, Any], checkpoints: Mapping[str, Checkpoint]
    ) -> str | None:
        for name, behavior in self.behaviors.items():
            then, now = state["behaviors"][name], _progress(behavior)
            if then["step"] != now["step"]:
                return _SAVED_APART
            settings = checkpoints[name].settings.model_dump(mode="json", exclude=BOOKKEEPING)
            if changes := _changes(settings, behavior.settings, exclude=BOOKKEEPING):
                return f"for {name}, {changes}"
            if then["training"] != now["training"]:
                return f"{name} {'had finished' if now['training'] else 'has finished'} learning"
            if then["replayed"] != now["replayed"]:
                return f"the replay buffer of {name} was not saved with them (see save_replay_buffer)"
        return None

    def _load_or_undo(self, state: dict[str, Any]) -> str | None:
        """Returns what failed, if anything. The game comes last, since only a reset can undo its loading."""
        with UserCode("An algorithm's rollout state"):
            before = unpack(pack(self._trainer_state(), "rollout"))
            if failure := _failure(self._load_trainer_state, state) or _failure(self._load_game, state):
                self._load_trainer_state(before)
        return failure

    def _load_game(self, state: dict[str, Any]) -> None:
        self.env.load_state_dict(state["game"])

    def _trainer_state(self) -> dict[str, Any]:
        return {
            "lessons": self.lessons.state_dict(),
            "algorithms": {name: each.algorithm.rollout_state() for name, each in self.behaviors.items()},
            "collectors": {name: collector.state_dict() for name, collector in self.collectors.items()},
            "opponents": self.league.rollout_state(),
            "fixed_opponents": self.fixed_opponents.state_dict(),
            "player": self.player.state_dict(),
        }

    def _load_trainer_state(self, state: dict[str, Any]) -> None:
        self.lessons.load_state_dict(state["lessons"])
        for name, behavior in self.behaviors.items():
            behavior.algorithm.load_rollout_state(state["algorithms"][name])
            self.collectors[name].load_state_dict(state["collectors"][name])
        self.league.load_rollout_state(state["opponents"])
        if "fixed_opponents" in state:
            self.fixed_opponents.load_state_dict(state["fixed_opponents"])
        self.player.load_state_dict(state["player"])


def log_new_episodes(run: Run, why: str) -> None:
    """Say why a resumed run's episodes cannot go on. A new run has none, and says nothing."""
    if run.folder.newest_checkpoints():
        logger.info("New episodes begin, in place of those that were under way: %s.", why.rstrip("."))


def _progress(behavior: _Behavior) -> dict[str, Any]:
    replay = behavior.algorithm.replay
    return {
        "step": behavior.step,
        "training": behavior.training,
        "replayed": 0 if replay is None else replay.added,
    }


def _failure(load: Callable[[dict[str, Any]], None], state: dict[str, Any]) -> str | None:
    try:
        load(state)
    except Exception as error:  # The game or the algorithm may be the user's, and have changed since.
        logger.debug("The saved episodes cannot be loaded.", exc_info=True)
        return f"their state cannot be loaded ({_describe(error)})"
    return None


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, UnstorableState) else f"{type(error).__name__}: {error}"


def _changes(then: dict[str, Any], settings: BaseModel, **selection: Any) -> str:
    """How the settings differ from an earlier dump of them, in words."""
    now = settings.model_dump(mode="json", **selection)
    chosen = settings.model_dump(mode="json", exclude_defaults=True, **selection)
    return "; ".join(differences(_with_new_defaults(then, now, chosen), now))


def _with_new_defaults(then: Any, now: Any, chosen: Any) -> Any:
    """`then`, with the keys that settings have gained since, unless the user has `chosen` another value for one."""
    if type(then) is type(now) is type(chosen) is list and len(then) == len(now):
        return list(map(_with_new_defaults, then, now, chosen))
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return then
    chosen = chosen or {}
    gained = {key: value for key, value in now.items() if key not in chosen}
    return gained | {
        key: _with_new_defaults(item, now.get(key), chosen.get(key)) for key, item in then.items()
    }
