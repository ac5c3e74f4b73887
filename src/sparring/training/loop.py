"""The driver of a run that plays and learns in this one process."""

from collections.abc import Iterable, Mapping
from functools import partial

from sparring.checkpoints.exact_resume import ExactResume, log_new_episodes
from sparring.checkpoints.lineups import Lineup
from sparring.engines.base import Engine, Env, can_save, is_remote
from sparring.play.collector import Collector
from sparring.play.held_noise import HeldNoiseCollector
from sparring.play.player import Player
from sparring.play.quarantine import Quarantined
from sparring.steps import Actions, Steps
from sparring.terminal import Interrupts
from sparring.training.auto import FirstReport
from sparring.training.behavior import BehaviorTrainer
from sparring.training.fixed_opponents import FixedOpponents
from sparring.training.trainer import Trainer


class LocalDriver:
    """Carries values between the game, the player and the trainer."""

    def __init__(self, trainer: Trainer, engine: Engine, env: Env, opponents: Mapping[str, Lineup]) -> None:
        """`opponents` stand in for the fixed opponents of those names."""
        self._trainer, self._env = trainer, Quarantined(env)
        self._remote = is_remote(env)
        self._collectors: dict[str, Collector] = {}
        self._player = Player(self._collector_for, by_team=trainer.league.plays_by_team)
        self._fixed = FixedOpponents(opponents, engine, env, trainer.run.seed)

    def run(self, interrupts: Interrupts) -> None:
        """Return when training is over."""
        env, player, trainer, resume = self._env, self._player, self._trainer, self._exact_resume()
        env.set_parameters(trainer.lessons.samplers())
        actions, reset = resume.load(self._add_behavior) if resume else ({}, True)
        while True:
            report = env.reset() if reset else env.step(actions)
            trainer.timers.lap("game" if self._collectors else "startup")
            for name, steps in report.steps.items():
                if name not in self._collectors:
                    self._add_behavior(name, steps)
            interrupts.hold()

            trainer.record_report(report)
            actions, played = player.answer(report)
            for own in trainer.league.record(played):
                agents = self._collectors[own.behavior].agents
                trainer.record_steps(own.behavior, own.decisions, own.episodes, agents=agents)
            trainer.timers.lap("acting")
            reset = self._learn_and_advance(report.steps, actions)
            if reset:
                player.reset()

            if interrupts.pending:
                trainer.stop()
            trainer.report_and_save(partial(resume.state_dict, actions, reset) if resume else None)
            if trainer.done:
                return
            if not resume:  # Interrupted halfway through a step, a game could not be saved.
                interrupts.release()

    def close(self) -> None:
        """Close the game."""
        self._env.close()

    def _learn_and_advance(self, names: Iterable[str], actions: Mapping[str, Actions]) -> bool:
        """Make the updates that are due, and move on to any new lesson or team. Returns whether to reset the game."""
        trainer = self._trainer
        for behavior in (revised := trainer.revise_choices()):
            self._add_collector(behavior)
        # The actions are chosen already, so the game can take its step meanwhile, and nothing comes out differently.
        # That pays if every exchange brings an update. In self-play, the next team needs that update's weights.
        meanwhile = (
            self._remote
            and not trainer.league.behaviors
            and any(
                each.training and each.algorithm.replay is not None for each in trainer.behaviors.values()
            )
        )
        if not meanwhile:
            self._learn(names)
        new_lesson, reset = trainer.advance_schedules()
        reset |= bool(revised)
        if new_lesson:
            self._env.set_parameters(trainer.lessons.samplers())
        if meanwhile:
            if not reset:
                self._env.send(actions)
            self._learn(names)
        return reset

    def _learn(self, names: Iterable[str]) -> None:
        for name in names:
            self._trainer.behaviors[name].learn()

    def _exact_resume(self) -> ExactResume | None:
        """What puts the episodes that are under way into checkpoints, if the game allows it."""
        trainer, run = self._trainer, self._trainer.run
        if run.settings.checkpoint_settings.inference:
            return None
        if not can_save(self._env):
            log_new_episodes(run, "this game cannot be saved")
            return None
        return ExactResume(
            run,
            self._env,
            trainer.behaviors,
            self._collectors,
            self._player,
            trainer.league,
            trainer.lessons,
            self._fixed,
        )

    def _add_behavior(self, name: str, first: Steps | None = None) -> None:
        spec, alone = self._env.behaviors[name], len(self._env.behaviors) == 1
        seen = FirstReport() if first is None else FirstReport.of(first, remote=self._remote)
        self._add_collector(self._trainer.add_behavior(name, spec, alone=alone, seen=seen))

    def _add_collector(self, behavior: BehaviorTrainer) -> None:
        collector = HeldNoiseCollector(
            behavior.policy, behavior.actor, behavior.rng, behavior.holds_noise, record=behavior.training
        )
        self._collectors[behavior.name] = collector
        behavior.learn_from(collector)

    def _collector_for(self, name: str, team: int | None) -> Collector:
        if isinstance(opponent := self._trainer.league.opponent(name, team), str):
            return self._fixed.collector(opponent, name, team)
        return opponent or self._collectors[name]
