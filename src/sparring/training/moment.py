"""Everything that is under way between two exchanges with a built-in game, so that a resume changes nothing.

Other games cannot be saved: there a resume starts new episodes, and drops the steps since the last update.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sparring.checkpoints.capture import capture, reinstate
from sparring.config.settings import RunSettings
from sparring.engines.protocol import Env
from sparring.selfplay.league import League
from sparring.selfplay.opponents import Opponent
from sparring.steps import Actions
from sparring.training.curriculum import Lessons
from sparring.training.trainee import Trainee

logger = logging.getLogger(__name__)

_MOST_TABLE_BYTES = 64 << 20
# These may differ between the run that stopped and the one that goes on.
_BOOKKEEPING = {"max_steps", "summary_freq", "checkpoint_interval", "keep_checkpoints", "even_checkpoints"}
_BOOKKEEPING |= {"judged_episodes", "target_reward", "plateau_steps"}


@dataclass
class Turn:
    """The game, and what it is about to be told."""

    env: Env
    actions: dict[str, Actions]
    reset: bool


@dataclass(frozen=True)
class Moment:
    settings: RunSettings
    turn: Turn
    trainees: Mapping[str, Trainee]
    lessons: Lessons
    league: League

    def state_dict(self) -> dict[str, Any]:
        """Empty if the experience that waits for an update is too large to go into every checkpoint."""
        tables = [each.collector.table for each in self.trainees.values() if each.collector.table]
        columns = [column for table in tables for column in table.view().columns().values()]
        if sum(column.nbytes for column in columns) > _MOST_TABLE_BYTES:
            return {}
        for table in tables:
            table.trim()
        weights = {key: opponent.policy.state_dict() for key, opponent in self._opponents().items()}
        return {"when": self._when(), "parts": capture(self._parts()), "opponents": weights}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Returns whether the state belongs to this game, these settings and the checkpoints that were loaded."""
        if state["when"] != self._when():
            return False
        try:
            reinstate(self._parts(), state["parts"])
        except ValueError as error:  # Saved by another version.
            logger.debug("The episodes that were under way cannot be continued: %s", error)
            return False
        for key, opponent in self._opponents().items():
            opponent.policy.load_state_dict(state["opponents"][key])
        return True

    def _when(self) -> dict[str, Any]:
        game = self.settings.model_dump(mode="json", include={"env_settings", "environment_parameters"})
        del game["env_settings"]["seed"]
        return game | {
            "behaviors": {
                name: [
                    trainee.step,
                    trainee.learner.policy.spec.describe(),
                    trainee.collector.table is not None,
                    trainee.learner.replay.added if trainee.learner.replay is not None else 0,
                    trainee.settings.model_dump(mode="json", exclude=_BOOKKEEPING),
                ]
                for name, trainee in self.trainees.items()
            }
        }

    def _parts(self) -> SimpleNamespace:
        return SimpleNamespace(
            turn=self.turn,
            lessons=self.lessons,
            learners={name: trainee.learner for name, trainee in self.trainees.items()},
            collectors={name: trainee.collector for name, trainee in self.trainees.items()},
            opponents={key: opponent.collector for key, opponent in self._opponents().items()},
        )

    def _opponents(self) -> dict[tuple[str, int], Opponent]:
        behaviors = self.league.behaviors.items()
        return {
            (name, team): each for name, opponents in behaviors for team, each in opponents.by_team.items()
        }
