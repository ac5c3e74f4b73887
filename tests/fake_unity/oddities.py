"""A scripted scene with every odd turn that an agent's life can take on the wire."""

from collections import Counter
from typing import ClassVar

from tests.fake_unity.scene import Brain, Tick
from tests.fake_unity.wire import Record, floats, stat

BLUE, RED, LATE = "Odd?team=0", "Odd?team=1", "Late?team=0"

# One line a message. A letter is an agent: "a" decides, "a." ends and "a!" is interrupted.
# a, b and x, y are the two teams' groups, and z has the late behavior. Each capital is a new id.
SCRIPT = (
    "a b x y",
    "a b",  # Agents decide at their own pace.
    "a.",  # Only an ending: there is nothing to answer, and b's step stays open.
    "a b x y",  # The first decision of a's new episode carries a reward.
    "b. b x",  # An ending, then a decision, under one id.
    "C a y",  # Spawned.
    "C. b",  # Disabled,
    "D x",  # and enabled again under a new id.
    "D. E. a",  # Destroyed; and destroyed without ever deciding.
    "F. F y",  # Ended before its first decision.
    "F. G b",  # Switched off and on within a tick.
    "G! a z",  # Interrupted; and the late behavior's spec arrives.
    "a a. z",  # A decision, then an ending: the decision still needs its action.
    "a H x y z. z",  # H joins a and b's group,
    "H. b x",  # dies before them,
    "a. b. I x. y.",  # and returns under a new id beside the group's endings.
    "a b I x y z",
    "a! b! I! x! y! z!",  # Whole groups are interrupted.
)
_LASTING = {"a": 0, "b": 1, "x": 2, "y": 3, "z": 4}
_KEYS = {"x": RED, "y": RED, "z": LATE}
_GROUPS = {"a": 1, "b": 1, "H": 1, "I": 1, "x": 2, "y": 2}


class Oddities:
    """Plays SCRIPT over and over. An agent sees [its id, its episode, its decisions in it, the message].

    Every record carries a reward of 1, and a group reward of 0.5 if it ends a group member's episode.
    Agents b and x never mask; the others forbid one of the first branch's three choices.
    """

    brains: ClassVar = {BLUE: Brain(1, (3, 2)), RED: Brain(1, (3, 2)), LATE: Brain(continuous=2)}

    def __init__(self):
        self._ids, self._episodes, self._sent = dict(_LASTING), Counter(), 0

    def reset(self, rng):
        self._line, self._ages = 0, Counter()
        return self.step({})

    def step(self, actions):
        if self._line == 0:
            first_free = max(self._ids.values()) + 1
            self._ids.update((name, first_free + place) for place, name in enumerate("CDEFGHI"))
        # A behavior is listed, empty, from when it is registered: here, before its spec is sent.
        records = {BLUE: [], RED: []} | ({LATE: []} if self._sent >= 9 else {})
        returns = []
        for name, *ending in SCRIPT[self._line].split():
            agent = self._ids[name]
            records.setdefault(_KEYS.get(name, BLUE), []).append(self._record(name, agent, ending))
            if not ending:
                self._ages[agent] += 1
            elif age := self._ages.pop(agent, 0):
                self._episodes[agent] += 1
                returns.append(age)
        stats = b"".join(stat(f"Odd/Aggregation{kind}", self._sent, kind) for kind in range(4))
        self._line, self._sent = (self._line + 1) % len(SCRIPT), self._sent + 1
        return Tick(records, returns, stats if self._sent % 3 == 1 else b"")

    def _record(self, name, agent, ending):
        group = _GROUPS.get(name, 0)
        return Record(
            agent,
            floats([agent, self._episodes[agent], self._ages[agent], self._sent]),
            reward=1.0,
            done=bool(ending),
            interrupted=ending == ["!"],
            forbidden=() if name in "bxz" else tuple(place == self._sent % 3 for place in range(5)),
            group=group,
            group_reward=0.5 if group and ending else 0.0,
        )
