"""The loop that carries values between the game, the collectors, the learners and the reports."""

from sparring.engines.protocol import Env
from sparring.experience.roster import Agents
from sparring.steps import Actions, Report
from sparring.training.interrupts import Interrupts
from sparring.training.moment import Turn
from sparring.training.supervisor import Supervisor


def play(env: Env, supervisor: Supervisor, interrupts: Interrupts) -> None:
    """Returns when training is over."""
    trainees, timers = supervisor.trainees, supervisor.timers
    env.set_parameters(supervisor.lessons.samplers())
    turn = supervisor.first_turn(env)
    while True:
        report = env.reset() if turn.reset else env.step(turn.actions)
        timers.lap("game" if trainees else "startup")
        for name in report.steps:
            if name not in trainees:
                supervisor.enrol(name, env.behaviors[name], alone=len(env.behaviors) == 1)
        interrupts.hold()
        actions = _act(report, supervisor)
        timers.lap("acting")
        for name in report.steps:
            if trainees[name].learn(supervisor.reporter):
                timers.lap("learning")
        turn = Turn(env, actions, reset=_steer(env, supervisor))
        with supervisor.before(turn):
            for trainee in trainees.values():
                supervisor.note_progress(trainee)
            if supervisor.done:
                return
            interrupts.release()
            if supervisor.saves_game:  # Stopped halfway through a step, it could not be saved.
                interrupts.hold()


def _act(report: Report, supervisor: Supervisor) -> dict[str, Actions]:
    for game in report.restarted:
        _forget(game, supervisor)
    supervisor.note_report(report)
    actions = {}
    for name, steps in report.steps.items():
        chosen, episodes = supervisor.trainees[name].act(steps, supervisor.league)
        if chosen is not None:
            actions[name] = chosen
        if episodes is not None:
            supervisor.note_episodes(name, episodes)
    for name, agents in report.dropped.items():
        _forget(agents, supervisor, name)
    return actions


def _steer(env: Env, supervisor: Supervisor) -> bool:
    """Move lessons and teams on. Returns whether the game is to be reset."""
    new_lesson, reset = supervisor.steer()
    if new_lesson:
        env.set_parameters(supervisor.lessons.samplers())
    if reset:
        _forget(None, supervisor)
    return reset


def _forget(agents: Agents, supervisor: Supervisor, behavior: str | None = None) -> None:
    for name, trainee in supervisor.trainees.items():
        if behavior in (None, name):
            for collector in (trainee.collector, *supervisor.league.collectors(name)):
                collector.forget(agents)
