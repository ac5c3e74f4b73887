"""A worker: it plays games of its own with copies of the policies. It knows nothing of Ray but `fetch`."""

import logging
import tempfile
import time
from contextlib import ExitStack, closing
from logging.handlers import QueueHandler
from pathlib import Path
from types import SimpleNamespace

from sparring.distributed.assignment import Assignment
from sparring.distributed.cluster.messages import Orders, Shipment, Stranger
from sparring.distributed.cluster.seat import Fetch, Seat
from sparring.engines.catalog import open_env
from sparring.engines.draws import own_draws
from sparring.engines.protocol import Env
from sparring.experience.roster import Agents
from sparring.fast.threads import modest_threads
from sparring.health.evidence import STRIDE
from sparring.play.quarantine import Quarantined
from sparring.steps import Actions, Report
from sparring.training.start import seed_behavior

_MOST_SECONDS = 0.5  # of play in one shipment, so that even a slow game soon hears of new weights and lessons


class Worker:
    """Between two calls of `play`, its games run their next step and then wait."""

    def __init__(self, assignment: Assignment, fetch: Fetch) -> None:
        self._assignment, self._fetch = assignment, fetch
        self._opened = ExitStack()
        self._env: Env | None = None
        self._seats: dict[str, Seat] = {}
        self._orders: Orders | None = None
        self._report: Report | None = None  # that has yet to be answered
        self._actions: dict[str, Actions] | None = None  # that have yet to be sent; None for a reset
        self._exchanges = 0
        self._logs: list[logging.LogRecord] = []

    def keep_logs(self) -> None:
        """From now on, what this process logs goes into its shipments."""
        package = logging.getLogger("sparring")
        package.handlers = [QueueHandler(SimpleNamespace(put_nowait=self._logs.append))]
        package.propagate = False
        package.setLevel(self._assignment.log_level)

    def play(self, orders: Orders) -> Shipment:
        try:
            self._env = self._env or self._open()
            shipment = self._play(self._env, orders)
        except BaseException:
            self.close()
            raise
        shipment.cargo = {name: seat.unload() for name, seat in self._seats.items()}
        shipment.logs, self._logs[:] = self._logs.copy(), []
        return shipment

    def close(self) -> None:
        self._opened.close()

    def _open(self) -> Env:
        settings, factory, seed, logs, _ = self._assignment
        if not logs.parents[1].is_dir():  # The run's folder is on another machine.
            logs = Path(tempfile.mkdtemp(prefix=f"sparring-{logs.name}-"))
        self._opened.enter_context(modest_threads())
        return Quarantined(self._opened.enter_context(closing(open_env(settings, seed, logs, factory))))

    def _play(self, env: Env, orders: Orders) -> Shipment:
        self._obey(env, orders)
        shipment, deadline = Shipment(), time.monotonic() + _MOST_SECONDS
        while True:
            if self._report is None:
                self._report = env.reset() if self._actions is None else env.step(self._actions)
            if strangers := _strangers(env, self._report, orders):
                shipment.strangers = strangers
                return shipment
            self._actions = self._answer(env, self._report, orders)
            self._note(self._report, shipment)
            self._report = None
            if time.monotonic() > deadline or any(seat.full for seat in self._seats.values()):
                return shipment

    def _obey(self, env: Env, orders: Orders) -> None:
        last, self._orders = self._orders, orders
        if last is None or orders.lessons != last.lessons:
            env.set_parameters(own_draws(orders.parameters, self._assignment.seed))
        if last is not None and orders.resets != last.resets:
            self._report = self._actions = None
            self._forget(None)
        for name, seat in self._seats.items():
            seat.take(orders.roles[name])

    def _answer(self, env: Env, report: Report, orders: Orders) -> dict[str, Actions]:
        for game in report.restarted:
            self._forget(game)
        actions = {}
        for name, steps in report.steps.items():
            if name not in self._seats:
                spec, rng = env.behaviors[name], seed_behavior(name, self._assignment.seed)
                self._seats[name] = Seat(spec, self._assignment.settings.for_behavior(name), rng, self._fetch)
                self._seats[name].take(orders.roles[name])
            if (chosen := self._seats[name].act(steps, orders.learning_team)) is not None:
                actions[name] = chosen
        for name in report.dropped.keys() & self._seats.keys():
            self._seats[name].forget(report.dropped[name])
        return actions

    def _note(self, report: Report, shipment: Shipment) -> None:
        if self._exchanges % STRIDE == 0 and not shipment.report.steps:
            shipment.report.steps = report.steps
        self._exchanges += 1
        shipment.exchanges += 1
        shipment.report.stats += report.stats
        shipment.report.dropped |= report.dropped

    def _forget(self, agents: Agents) -> None:
        for seat in self._seats.values():
            seat.forget(agents)


def _strangers(env: Env, report: Report, orders: Orders) -> dict[str, Stranger]:
    found = {}
    for name, steps in report.steps.items():
        role = orders.roles.get(name)
        if role is None or role.opponents is not None:
            teams = list(dict.fromkeys(steps.team.tolist()))
            if role is None or set(teams) - {orders.learning_team, *(role.opponents or ())}:
                found[name] = Stranger(env.behaviors[name], teams, alone=len(env.behaviors) == 1)
    return found
