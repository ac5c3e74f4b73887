"""Plays a scene against a trainer, checks every reply, and keeps the score and the clock."""

import contextlib
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate
from uuid import UUID

import grpc
import numpy as np

from tests.fake_unity import wire
from tests.fake_unity.wire import get, message, put

CARRY_ON, GOODBYE = put(1, put(1, 200)), put(1, put(1, 400))
ENGINE_CHANNEL = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETER_CHANNEL = UUID("534c891e-810f-11ea-a9d0-822485860400")
ENGINE_SETTINGS = [
    ("ii", "width", "height"),
    ("i", "quality_level"),
    ("f", "time_scale"),
    ("i", "target_frame_rate"),
    ("i", "capture_frame_rate"),
]


@dataclass
class Result:
    """What the game has seen so far."""

    seed: int | None = None
    num_areas: int = 0
    engine: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)  # a number, or [seed, sampler type, *arguments]
    other_messages: list = field(default_factory=list)  # [channel, payload in hex]
    resets: int = 0
    exchanges: int = 0  # answered with a step
    steps: int = 0  # actions received
    seconds: float = 0.0  # from the first actions to the latest
    waited_seconds: float = 0.0  # of those, for replies
    told_to_quit: bool = False
    faults: list = field(default_factory=list)
    episodes: list = field(default_factory=list)  # [steps, seconds, return]

    def summary(self):
        """The final reward is the mean return of the episodes that ended in the last tenth of the steps."""
        last = [total for steps, _, total in self.episodes if steps >= self.steps * 0.9]
        speed = self.steps / self.seconds if self.seconds else None
        return vars(self) | {
            "steps_per_second": speed,
            "final_reward": sum(last) / len(last) if last else None,
        }


class Client:
    """The game's end of one connection."""

    def __init__(self, port, protocol="1.5.0", package="3.0.0"):
        self.result = Result()
        self._versions = {2: protocol, 7: package}
        self._legacy = protocol < "1.3.0"
        self._announced = set()
        options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        self.call = self._channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def close(self):
        self._channel.close()

    def shake_hands(self):
        """Whether the trainer wants to go on."""
        hello = message({1: "FakeUnity", **self._versions, 8: message(dict.fromkeys(range(1, 8), True))})
        reply = self.call(CARRY_ON + put(2, put(2, hello)), wait_for_ready=True)
        if reply == GOODBYE:
            return False
        welcome = get(reply, 3, 2)
        self.result.seed, self.result.num_areas = get(welcome, 1, default=0), get(welcome, 5, default=0)
        if not get(welcome, 2).startswith(b"1.") or not get(welcome, 4, 1):
            self.result.faults.append("the handshake lacks a usable version or capabilities")
        return self._read_orders(self.call(CARRY_ON)) is not None

    def play(self, scene, exchanges=float("inf"), delay=0.0):
        """Return True after `exchanges` steps, or False at a fault or when the trainer says goodbye."""
        rng, result, started = np.random.default_rng(self.result.seed), self.result, None
        tick = scene.reset(rng)
        while result.exchanges < exchanges:
            request, asked = self._request(scene, tick), time.perf_counter()
            reply, waited = self.call(request), time.perf_counter() - asked
            if (orders := self._read_orders(reply)) is None:
                return False
            if get(orders, 4) == 1:
                result.resets += 1
                tick = scene.reset(rng)
                continue
            result.waited_seconds += waited * bool(started)
            started = started or time.perf_counter()
            result.seconds = time.perf_counter() - started
            try:
                actions = self._read_actions(orders, scene, tick)
            except ValueError as fault:
                result.faults.append(str(fault))
                return False
            result.exchanges += 1
            result.steps += sum(len(continuous) for continuous, _ in actions.values())
            result.episodes += [[result.steps, result.seconds, float(total)] for total in tick.returns]
            if delay:
                time.sleep(delay)
            if hasattr(scene, "time_scale"):
                scene.time_scale = result.engine["time_scale"]
            tick = scene.step(actions)
        return True

    def _request(self, scene, tick):
        lists = [put(2, put(1, key) + put(2, wire.record_list(rows))) for key, rows in tick.records.items()]
        content = put(1, b"".join(lists) + (put(3, tick.side_channel) if tick.side_channel else b""))
        if new := [key for key, rows in tick.records.items() if rows and key not in self._announced]:
            self._announced.update(new)
            content += put(2, b"".join(put(5, self._describe(key, *scene.brains[key])) for key in new))
        return CARRY_ON + put(2, content)

    def _describe(self, key, continuous, branches):
        if self._legacy:
            return message({3: branches or (continuous,), 6: not branches, 7: key, 8: True})
        return message({7: key, 8: True, 9: message({1: continuous, 2: len(branches), 3: branches})})

    def _read_orders(self, reply):
        orders = get(reply, 3, 1, default=None)
        if not reply.startswith(CARRY_ON) or (orders and get(orders, 4) == 2):
            self.result.told_to_quit = True
            return None
        if orders is None:
            self.result.faults.append("a reply has no orders")
            return None
        for channel, payload in wire.read_side_messages(get(orders, 5)):
            self._receive(channel, payload)
        return orders

    def _receive(self, channel, payload):
        first = int.from_bytes(payload[:4], "little")
        if channel == ENGINE_CHANNEL:
            layout, *names = ENGINE_SETTINGS[first]
            self.result.engine.update(zip(names, struct.unpack(f"<4x{layout}", payload), strict=True))
        elif channel == PARAMETER_CHANNEL:
            key, rest = payload[4 : 4 + first].decode(), payload[4 + first :]
            if rest[0] == 0:
                (self.result.parameters[key],) = struct.unpack("<4xf", rest)
            else:
                layout = f"<4xii4x{len(rest) // 4 - 4}f" if rest[8] == 2 else "<4xiiff"
                self.result.parameters[key] = list(struct.unpack(layout, rest))
        else:
            self.result.other_messages.append([str(channel), payload.hex()])

    def _read_actions(self, orders, scene, tick):
        lists = {get(entry, 1).decode(): get(entry, 2) for entry in wire.every(orders, 1)}
        if strangers := lists.keys() - self._announced:
            raise ValueError(f"actions for {sorted(strangers)}, which never reported")
        actions = {}
        for key in self._announced:
            brain, data = scene.brains[key], lists.get(key)
            deciding = [record for record in tick.records.get(key, ()) if not record.done]
            if data:
                legacy = self._legacy
                actions[key] = (
                    wire.read_legacy_actions(data, brain.continuous) if legacy else wire.read_actions(data)
                )
                check_actions(key, brain, deciding, *actions[key])
            elif deciding:
                raise ValueError(f"{key}: no actions for {len(deciding)} agents")
        return actions


def check_actions(key, brain, deciding, continuous, discrete):
    wanted = (len(deciding), brain.continuous), (len(deciding), len(brain.branches))
    if (continuous.shape, discrete.shape) != wanted:
        raise ValueError(f"{key}: actions of shapes {continuous.shape} and {discrete.shape}, not {wanted}")
    if not (np.abs(continuous) <= 1).all():
        raise ValueError(f"{key}: a continuous action is not within [-1, 1]")
    if brain.branches:
        if not ((discrete >= 0) & (discrete < brain.branches)).all():
            raise ValueError(f"{key}: a choice is outside its branch")
        places = discrete + list(accumulate(brain.branches[:-1], initial=0))
        for record, chosen in zip(deciding, places.tolist(), strict=True):
            if record.forbidden and any(record.forbidden[place] for place in chosen):
                raise ValueError(f"{key}: agent {record.id} got a forbidden action")


@contextlib.contextmanager
def in_thread(port, script, **versions):
    """Run `script(client)` in a thread for the length of the block, and yield the client's live Result."""
    client = Client(port, **versions)

    def run():
        with contextlib.suppress(grpc.RpcError):  # The trainer has gone.
            script(client)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            yield client.result
        finally:
            with contextlib.suppress(TimeoutError):
                running.exception(timeout=1)  # Time to read a goodbye that is on its way.
            client.close()
        running.result()


def playing(port, scene, **versions):
    """Play `scene` in a thread until the trainer closes, as the Editor would. Close the trainer first."""
    return in_thread(port, lambda client: client.shake_hands() and client.play(scene), **versions)


def free_ports(count=1):
    """The first of `count` consecutive loopback ports that are free now."""
    while True:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, OverflowError):
            first = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in range(first + 1, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
