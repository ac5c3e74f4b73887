"""Several `Env`s stepped together as one, in this process or in processes of their own."""

import logging
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparring import ram
from sparring.config.parameters import Sampler
from sparring.config.settings import EnvSettings
from sparring.engines.base import Env, Forwarding, can_save, is_remote
from sparring.engines.checks import close_all, failure
from sparring.errors import ConfigError, GameError, SparringError
from sparring.processes import CLOSING_SECONDS, ChildFunction, LogRelay, pickle_for_child, send_logs
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, MOST_GAMES, Actions, Report, Steps

_log = logging.getLogger(__name__)


def open_copies(
    name: str,
    open_copy: Callable[[int], Any],
    combine: Callable[[dict[int, Any]], Env],
    settings: EnvSettings,
) -> Env:
    """`num_envs` copies of a game as one `Env`, in this process or shared out among several.

    Args:
        open_copy: opens the copy with a given number.
        combine: makes an `Env` of one process's copies, which it gets by their numbers.
    """
    count = settings.num_envs
    if count > MOST_GAMES:
        raise ConfigError(f"num_envs is {count:,}, above the limit of {MOST_GAMES:,}. Lower it.")
    open_range = partial(_open_range, name, open_copy, combine, count)
    if not settings.subprocesses:
        return open_range(range(count))
    workers = min(count, _cores())
    edges = [count * worker // workers for worker in range(workers + 1)]
    openers = [partial(open_range, range(*ends)) for ends in pairwise(edges)]
    return ProcessPool(name, openers, timeout=settings.timeout_wait)


def pool_of(name: str, count: int, copies: Mapping[int, Env]) -> Env:
    """Some of a game's `count` copies, by their numbers, as one `Env`."""
    if count == 1:
        return copies[0]
    return Pool([_Numbered(name, env, number) for number, env in copies.items()])


def copy_seed(seed: int, number: int) -> int:
    return (seed + number) % 2**31


def own_draws(samplers: Mapping[str, Sampler], *copy: int) -> dict[str, Sampler]:
    """The samplers, reseeded from their own seeds and the numbers that identify one copy of the game.

    Parameters have neighbouring seeds, so a sum would give one copy the next parameter's stream of another.
    """
    return {
        name: each.model_copy(
            update={"seed": int(np.random.default_rng([each.seed % 2**32, *copy]).integers(2**31))}
        )
        for name, each in samplers.items()
    }


class Pool:
    """Steps its members in turn, and joins their reports in order. Their agent ids must not overlap."""

    def __init__(self, members: Sequence[Env]) -> None:
        self._members = members
        self._behaviors: dict[str, BehaviorSpec] = {}
        self._deciding: list[dict[str, int]] = []  # for each member, how many rows by behavior
        self._sent = False

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        if not self._behaviors:
            self._gather_behaviors()
        return self._behaviors

    @property
    def saveable(self) -> bool:
        return all(map(can_save, self._members))

    @property
    def remote(self) -> bool:
        return all(map(is_remote, self._members))

    def declared_spaces(self, behavior: str) -> tuple[Any, Any] | None:
        return next(filter(None, self._call_all("declared_spaces", behavior)), None)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._call_all("set_parameters", dict(parameters))

    def reset(self) -> Report:
        self._sent = False
        return self._merge(self._call_all("reset"))

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._call_each("send", self._shares(actions))
        self._sent = True

    def step(self, actions: Mapping[str, Actions]) -> Report:
        if not self._sent and self.remote:  # So that they all play at once.
            self.send(actions)
        self._sent = False
        return self._merge(self._call_each("step", self._shares(actions)))

    def state_dict(self) -> dict[str, Any]:
        return {"members": self._call_all("state_dict"), "deciding": self._deciding}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._call_each("load_state_dict", [(each,) for each in state["members"]])
        self._deciding = state["deciding"]

    def close(self) -> None:
        members, self._members = self._members, []
        for member in members:
            member.close()

    def _shares(self, actions: Mapping[str, Actions]) -> list[tuple[dict[str, Actions]]]:
        """Each member's actions, as the arguments of a call."""
        used: dict[str, int] = defaultdict(int)
        shares = []
        for deciding in self._deciding:
            share = {}
            for behavior, count in deciding.items():
                rows = slice(used[behavior], used[behavior] + count)
                share[behavior] = Actions(*(column[rows] for column in actions[behavior]))
                used[behavior] += count
            shares.append((share,))
        return shares

    def _call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._call_each(method, [arguments] * len(self._members))

    def _call_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [getattr(member, method)(*own) for member, own in zip(self._members, arguments, strict=True)]

    def _gather_behaviors(self) -> None:
        for member in self._members:
            for name, spec in member.behaviors.items():
                if not (known := self._behaviors.setdefault(name, spec)).fits(spec):
                    raise GameError(
                        f"Copies of the game disagree on {name!r}: one has {known.describe()}, and another "
                        f"{spec.describe()}. Give it the same shapes whatever the seed."
                    )

    def _merge(self, reports: list[Report]) -> Report:
        self._deciding = [_count_deciding(report) for report in reports]
        parts, merged = defaultdict(list), Report({})
        for report in reports:
            for behavior, steps in report.steps.items():
                parts[behavior].append(steps)
            merged.stats += report.stats
            merged.restarted += report.restarted
            merged.under_way |= report.under_way
            for behavior, agents in report.dropped.items():
                merged.dropped.setdefault(behavior, []).extend(agents)
        if not parts.keys() <= self._behaviors.keys():
            self._gather_behaviors()
        merged.steps = {behavior: Steps.join(batches) for behavior, batches in parts.items()}
        return merged


class ProcessPool(Pool):
    """A pool whose members each run in a process of their own, all at once."""

    def __init__(self, name: str, openers: Sequence[Callable[[], Env]], *, timeout: float) -> None:
        self._remotes: list[_Remote] = []
        super().__init__(self._remotes)  # type: ignore[arg-type]
        relay = LogRelay()
        try:
            for opener in openers:
                self._remotes.append(_Remote(name, opener, timeout, relay))
            for remote in self._remotes:
                remote.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        children = [remote.child for remote in self._remotes]
        self._remotes.clear()
        ChildFunction.stop_all(children, CLOSING_SECONDS)

    def _call_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        for remote, own in zip(self._remotes, arguments, strict=True):
            remote.child.send((method, own))
        return [remote.result() for remote in self._remotes]


class _Numbered(Forwarding):
    """One copy of a game in a pool, with agent ids and parameter draws of its own."""

    def __init__(self, name: str, env: Env, number: int) -> None:
        super().__init__(env)
        self._name, self._number, self._bits = name, number, number << GAME_SHIFT

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._env.set_parameters(own_draws(parameters, self._number) if self._number else parameters)

    def reset(self) -> Report:
        return self._numbered(self._env.reset())

    def step(self, actions: Mapping[str, Actions]) -> Report:
        return self._numbered(self._env.step(actions))

    def _numbered(self, report: Report) -> Report:
        bits = self._bits
        for behavior, steps in report.steps.items():
            if ((steps.agent | steps.group) >> GAME_SHIFT).any():
                raise GameError(
                    f"{self._name} gave {behavior!r} an agent or group id outside 0 to 2**{GAME_SHIFT} - 1, "
                    "so its copies cannot be told apart. Use smaller ids."
                )
            steps.agent, steps.group = steps.agent | bits, np.where(steps.group, steps.group | bits, 0)
        stats = [
            each if each.agent is None else each._replace(agent=each.agent | bits) for each in report.stats
        ]
        dropped = {name: [agent | bits for agent in agents] for name, agents in report.dropped.items()}
        return Report(
            report.steps, stats, (self._number,) if report.restarted else (), dropped, report.under_way
        )


def _open_range(
    name: str,
    open_copy: Callable[[int], Any],
    combine: Callable[[dict[int, Any]], Env],
    count: int,
    numbers: range,
) -> Env:
    copies, what = {}, f"{count:,} copies of {name}"
    try:
        for number in ram.while_there_is_room(numbers, count, what, "Lower --num-envs."):
            copies[number] = open_copy(number)
        return combine(copies)
    except BaseException:
        close_all(name, copies.values())
        raise


def _count_deciding(report: Report) -> dict[str, int]:
    counts = {name: int(np.count_nonzero(steps.ending == DECIDING)) for name, steps in report.steps.items()}
    return {name: count for name, count in counts.items() if count}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Reply(NamedTuple):
    result: Any  # what the method returned, or the `SparringError` that it raised
    behaviors: Mapping[str, BehaviorSpec]  # those not sent before
    records: list[logging.LogRecord]


class _Remote:
    """This process's end of a member of a `ProcessPool`."""

    def __init__(self, name: str, opener: Callable[[], Env], timeout: float, relay: LogRelay) -> None:
        self.behaviors: dict[str, BehaviorSpec] = {}
        self._name, self._timeout, self._relay, self._answered = name, timeout, relay, False
        remedy = "Create such objects inside the factory, or set subprocesses to false."
        pickled = pickle_for_child(opener, f"The factory of {name}", remedy)
        self.child = ChildFunction(_serve, name, pickled, _log.getEffectiveLevel(), daemon=True)

    def result(self) -> Any:
        """Wait for the answer to the last request."""
        try:
            if not self.child.connection.poll(self._timeout):
                raise GameError(
                    f"{self._name} has not answered for {self._timeout:g} s. If it is only slow, raise "
                    "timeout_wait; otherwise set subprocesses to false to debug the game."
                )
            reply: _Reply = self.child.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        self._answered = True
        for record in reply.records:
            self._relay(record)
        if isinstance(reply.result, SparringError):
            raise reply.result
        self.behaviors.update(reply.behaviors)
        return reply.result

    def _death(self) -> GameError:
        advice = (
            "The game may have crashed or run out of memory; set subprocesses to false to watch it."
            if self._answered
            else 'In a script, training with subprocesses must start under `if __name__ == "__main__":`.'
        )
        status = self.child.exit_status()
        return GameError(f"A worker process of {self._name} ended with exit code {status}. {advice}")


def _serve(connection: Any, name: str, pickled_opener: bytes, log_level: int) -> None:
    """A member's process: open the game, reply, then answer `(method, arguments)` until the pool hangs up."""
    records: list[logging.LogRecord] = []
    send_logs(records.append, log_level)

    def reply(result: Any, behaviors: Mapping[str, BehaviorSpec]) -> None:
        connection.send(_Reply(result, behaviors, records))
        records.clear()

    sent: set[str] = set()
    method, arguments, result = "start-up", (), None
    with suppress(EOFError, OSError), ExitStack() as opened:
        while True:
            try:
                if method == "start-up":  # The bytes are the parent process's, never a file's.
                    env = opened.enter_context(closing(pickle.loads(pickled_opener)()))
                else:
                    result = getattr(env, method)(*arguments)
                new = {behavior: spec for behavior, spec in env.behaviors.items() if behavior not in sent}
            except Exception as error:
                reply(failure(name, method, error), {})
                return
            sent.update(new)
            reply(result, new)
            method, arguments = connection.recv()
