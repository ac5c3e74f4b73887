"""The few calls of Ray that a run makes, in one process and in a fixed order. Whatever crosses is pickled."""

import pickle
from collections import deque
from types import SimpleNamespace

from ray.exceptions import RayActorError, RayTaskError


def crossed(value):
    return pickle.loads(pickle.dumps(value))


class Call:
    def __init__(self, run=None, value=None):
        self.run, self.value = run, value


class Actor:
    def __init__(self, instance):
        self.worker, self.calls, self.dead = instance.worker, deque(), False
        self.play = SimpleNamespace(remote=lambda request: self._queue(lambda: instance.play(request)))
        self.close = SimpleNamespace(remote=lambda: self._queue(instance.close))

    def _queue(self, run):
        self.calls.append(Call(run))
        return self.calls[-1]

    def run_next(self):
        call = self.calls.popleft()
        try:
            call.value = RayActorError() if self.dead else crossed(call.run())
        except Exception as error:
            call.value = RayTaskError("play", "", error)
        call.run = None


class PretendRay:
    """At each wait, every actor that is not `stalled` makes one call. `each_round(number)` comes first."""

    def __init__(self):
        self.actors, self.stalled, self.rounds, self.longest_queue = [], set(), 0, 0
        self.each_round = lambda number: None

    def remote(self, **_):
        def launch(kind, job):
            self.actors.append(Actor(kind(job)))
            return self.actors[-1]

        return lambda kind: SimpleNamespace(remote=lambda job: launch(kind, job))

    def put(self, value):
        return Call(value=crossed(value))

    def get(self, call):
        if isinstance(call.value, Exception):
            raise call.value
        return call.value

    def wait(self, calls, num_returns=1, timeout=None):
        if timeout:
            self.rounds += 1
            self.each_round(self.rounds)
            for number, actor in enumerate(self.actors):
                self.longest_queue = max(self.longest_queue, len(actor.calls))
                if actor.calls and number not in self.stalled:
                    actor.run_next()
        return [call for call in calls if call.run is None], []

    def kill(self, actor):
        actor.calls.clear()
        actor.worker.close()
