"""The plugin's Sync node and some controllers. As there, `done` comes with the next episode's observation."""

import argparse
import json
import os
import random
import socket
import struct
import time
from pathlib import Path

BOX = {"obs": {"size": [2], "space": "box"}}


class Point:
    """Say which of three signs is shown, and push by its offset. At best 1 an episode of two decisions."""

    policy = "shared_policy"
    actions = {  # noqa: RUF012
        "push": {"size": 1, "action_type": "continuous"},
        "sign": {"size": 3, "action_type": "discrete"},
    }
    space = {"obs": {"size": [1], "space": "box"}, "shown": {"size": 3, "space": "discrete"}}  # noqa: RUF012

    def reset(self):
        self.age = 0
        self.deal()

    def deal(self):
        self.offset, self.sign = random.uniform(-0.8, 0.8), random.randrange(3)

    def observe(self):
        return {"obs": [self.offset], "shown": self.sign}

    def act(self, action):
        (push,), self.age = action["push"], self.age + 1
        reward = ((action["sign"] == self.sign) + 1 - abs(push - self.offset)) / 4
        self.deal()
        return reward, self.age == 2


class Eye(Point):
    """Name the half of the picture in which a red pixel lies. It declares RGB and sends RGBA."""

    policy, actions = "eye", {"half": {"size": 2, "action_type": "discrete"}}
    space = {"eye_2d": {"size": [3, 4, 6], "space": "box"}}  # noqa: RUF012
    rendered = True

    def observe(self):
        pixels = ["000000ff"] * 24
        pixels[6 * self.sign + 5 * (self.offset > 0)] = "ff0000ff"
        return {"eye_2d": "".join(pixels) if self.rendered else None}

    def act(self, action):
        return float(action["half"] == (self.offset > 0)), True


class Drift(Point):
    """Walks, and is put back every 20 decisions. Unless it `reports` that, it is the stock controller."""

    actions, space, reports = {"walk": {"size": 2, "action_type": "continuous"}}, BOX, False

    def deal(self):
        self.place = [random.uniform(-1, 1), random.uniform(-1, 1)]

    def observe(self):
        return {"obs": self.place}

    def act(self, action):
        self.place = [at + 0.02 * step for at, step in zip(self.place, action["walk"], strict=True)]
        self.age += 1
        if (over := self.age == 20) and not self.reports:
            self.reset()
        return -abs(self.place[0]), over and self.reports


FAULTS = {
    "garbage": b"\x05\0\0\0{nope",
    "huge": b"\xff\xff\xff\x7f",
    "short": {"obs": []},
    "vector": {"obs": [{"obs": ["(1.0, 2.0)"], "shown": 0}] * 4},
    "key": {"obs": [{"shown": 0}] * 4},
    "choice": {"obs": [{"obs": [0], "shown": 3}] * 4},
    "reward": {"reward": ["much"] * 4},
    "nan": {"obs": [{"obs": [None], "shown": 0}] * 4},
}


def parse(arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int, default=11008)
    parser.add_argument("--env_seed", type=int, default=1)
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--scene", default="point", choices=["point", "both", "drift", "honest"])
    parser.add_argument("--agents", type=int, default=4)
    parser.add_argument(
        "--old", action="store_true", help="send one space for all, sorted, and no names or info"
    )
    parser.add_argument("--fault", choices=[*FAULTS, "crash", "hang", "stop", "absent"])
    parser.add_argument("--after", type=int, default=30, help="exchanges before the fault")
    parser.add_argument("--log", type=Path, help="append the command line here")
    return parser.parse_known_args(arguments)[0]


def play(arguments):
    options = parse(arguments)
    random.seed(options.env_seed)
    if options.log:
        with options.log.open("a", encoding="utf-8") as log:
            print(json.dumps(arguments), file=log)
    if options.fault == "absent":
        raise SystemExit("SCRIPT ERROR: no Sync")
    kinds = {"point": [Point], "both": [Point, Eye]}.get(options.scene, [Drift])
    agents = [kinds[number % len(kinds)]() for number in range(options.agents)]
    for agent in agents:
        agent.rendered, agent.reports = not options.headless, options.scene == "honest"
        agent.reset()
    with socket.create_connection(("127.0.0.1", options.port)) as stream:
        _serve(stream, agents, options)


def _serve(stream, agents, options):
    incoming, exchanges, stale = stream.makefile("rb"), 0, False

    def send(message):
        if options.old:
            message.pop("info", None)
        text = json.dumps(message, sort_keys=options.old).encode()
        stream.sendall(struct.pack("<I", len(text)) + text)

    while header := incoming.read(4):
        message = json.loads(incoming.read(*struct.unpack("<I", header)).decode("ascii"), parse_int=float)
        if message["type"] == "env_info":
            spaces = {
                "observation_space": [each.space for each in agents],
                "action_space": [each.actions for each in agents],
            }
            named = spaces | {"agent_policy_names": [each.policy for each in agents]}
            send(
                {"type": "env_info", "n_agents": len(agents)}
                | ({k: v[0] for k, v in spaces.items()} if options.old else named)
            )
        elif message["type"] == "reset":
            stale = [each.reset() for each in agents]
            send({"type": "reset", "obs": [each.observe() for each in agents]})
        elif message["type"] == "action":
            rewards, done = zip(
                *(each.act(action) for each, action in zip(agents, message["action"], strict=True)),
                strict=True,
            )
            for agent in (each for each, over in zip(agents, done, strict=True) if over or stale):
                agent.reset()
            step = {
                "type": "step",
                "obs": [each.observe() for each in agents],
                "reward": rewards,
                "done": done,
            }
            step["info"] = [{"is_success": reward > 0.4, "note": "text"} for reward in rewards]
            if stale:  # The plugin clears nothing at a reset.
                step, stale = step | {"reward": [1000] * len(agents), "done": [True] * len(agents)}, False
            exchanges += 1
            fault = options.fault if exchanges == options.after else None
            if fault == "crash":
                os._exit(3)
            if fault == "stop":
                return
            time.sleep(60 * (fault == "hang"))
            if isinstance(change := FAULTS.get(fault, {}), bytes):
                stream.sendall(change)
            else:
                send(step | change)
        elif message["type"] == "close":
            return
