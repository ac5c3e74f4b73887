"""The driver of a run that plays and learns in this one process."""

import logging
from types import SimpleNamespace
from typing import Any

from sparring.engines.protocol import Env
from sparring.play.collector import Collector
from sparring.play.player import Player
from sparring.training.interrupts import Interrupts
from sparring.training.moment import Moment, Turn
from sparring.training.trainer import Trainer

logger = logging.getLogger(__name__)


class LocalLoop:
    """Carries values between the game, the player and the trainer."""

    def __init__(self, env: Env, trainer: Trainer, moments: list[dict[str, Any]]) -> None:
        self._env, self._trainer, self._moments = env, trainer, moments
        self._collectors: dict[str, Collector] = {}
        self._player = Player(self._collector_for, by_team=trainer.league.__contains__)
        settings = trainer.run.settings
        self._saves_game = (settings.env_settings.env_path or "").startswith(
            "builtin:"
        ) and not settings.checkpoint_settings.inference

    def run(self, interrupts: Interrupts) -> None:
        """Return when training is over."""
        env, trainer, timers = self._env, self._trainer, self._trainer.timers
        env.set_parameters(trainer.lessons.samplers())
        turn = self._first_turn()
        while True:
            report = env.reset() if turn.reset else env.step(turn.actions)
            timers.lap("game" if self._collectors else "startup")
            for name in report.steps:
                if name not in self._collectors:
                    self._add_behavior(name)
            interrupts.hold()

            trainer.record_report(report)
            actions, played = self._player.answer(report)
            for name, _, decisions, episodes, _ in trainer.league.record(played):
                trainer.record_steps(name, decisions, episodes, agents=self._collectors[name].agents)
            timers.lap("acting")
            for name in report.steps:
                trainer.behaviors[name].learn()

            new_lesson, reset = trainer.steer()
            if new_lesson:
                env.set_parameters(trainer.lessons.samplers())
            if reset:
                self._player.reset()
            turn = Turn(env, actions, reset)

            if interrupts.pending:
                trainer.stop()
            trainer.report_and_save((lambda: self._moment(turn).state_dict()) if self._saves_game else None)  # noqa: B023
            if trainer.done:
                return
            if not self._saves_game:  # Stopped halfway through a step, a game could not be saved.
                interrupts.release()

    def _add_behavior(self, name: str) -> None:
        spec = self._env.behaviors[name]
        behavior = self._trainer.add_behavior(name, spec, alone=len(self._env.behaviors) == 1)
        collector = Collector(spec, behavior.actor, behavior.policy.memory_size, record=behavior.training)
        self._collectors[name] = collector
        behavior.learn_from(collector)

    def _collector_for(self, name: str, team: int | None) -> Collector:
        return self._trainer.league.opponent(name, team) or self._collectors[name]

    def _first_turn(self) -> Turn:
        env, moments = self._env, self._moments
        turn = Turn(env, {}, reset=True)
        if (
            self._saves_game
            and moments
            and all(moments)
            and set(moments[0]["when"]["behaviors"]) == set(env.behaviors)
        ):
            for name in moments[0]["when"]["behaviors"]:
                self._add_behavior(name)
            if self._moment(turn).load_state_dict(moments[0]):
                logger.info("The episodes that were under way go on.")
        return turn

    def _moment(self, turn: Turn) -> Moment:
        trainer = self._trainer
        trainees: Any = {
            name: SimpleNamespace(
                step=each.step,
                settings=each.settings,
                learner=each.algorithm,
                collector=self._collectors[name],
            )
            for name, each in trainer.behaviors.items()
        }
        return Moment(trainer.run.settings, turn, trainees, trainer.lessons, trainer.league)
