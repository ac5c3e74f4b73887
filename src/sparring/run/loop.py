"""The loop that carries values between the game, the collectors, the learners and the reports."""

from sparring.envs.protocol import Env
from sparring.run.interrupts import Interrupts
from sparring.run.supervisor import Supervisor
from sparring.steps import Actions, Report


def play(env: Env, supervisor: Supervisor, interrupts: Interrupts) -> None:
    """Returns when training is over."""
    trainees, timers = supervisor.trainees, supervisor.timers
    env.set_parameters(supervisor.lessons.samplers())
    report = env.reset()
    while True:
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
            supervisor.note_progress(trainees[name])
        if supervisor.done:
            return
        reset = _steer(env, supervisor)
        interrupts.release()
        report = env.reset() if reset else env.step(actions)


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
    return actions


def _steer(env: Env, supervisor: Supervisor) -> bool:
    """Move lessons and teams on. Returns whether the game is to be reset."""
    new_lesson, reset = supervisor.advance_lessons()
    if new_lesson:
        env.set_parameters(supervisor.lessons.samplers())
    if supervisor.league.behaviors:
        finished = [name for name, trainee in supervisor.trainees.items() if not trainee.training]
        reset |= supervisor.league.change_team_if_due(finished)
    if reset:
        _forget(None, supervisor)
    return reset


def _forget(game: int | None, supervisor: Supervisor) -> None:
    supervisor.league.forget(game)
    for trainee in supervisor.trainees.values():
        trainee.collector.forget(game)
