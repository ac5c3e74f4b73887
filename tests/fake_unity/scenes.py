"""Small games that can be learned."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tests.fake_unity.oddities import Oddities
from tests.fake_unity.races import Corridor, Crane, Puppet
from tests.fake_unity.scene import Brain, Tick
from tests.fake_unity.wire import Record, compressed, floats, png_file, vectors


class Balance:
    """Keep a broom upright on a sliding puck: 0.1 a decision, -1 for dropping it, at most 100.

    For each of two axes, an agent sees the puck's place and speed and the broom's lean and its rate,
    and pushes the puck. An episode is interrupted after 1,000 decisions.
    """

    KEY = "Balance?team=0"
    brains: ClassVar = {KEY: Brain(continuous=2)}
    SECONDS, TOPPLE, PUSH, DAMPING, LIMIT = 0.05, 3.0, 6.0, 2.5, 0.5

    def __init__(self, agents=12):
        self._count = agents

    def reset(self, rng):
        self._rng = rng
        self._state = np.zeros((4, self._count, 2))  # place, speed, lean, rate
        self._age = np.zeros(self._count, int)
        self._restart(np.arange(self._count))
        return Tick({self.KEY: self._decisions()})

    def step(self, actions):
        push = self.PUSH * actions[self.KEY][0]
        place, speed, lean, rate = self._state
        speed += self.SECONDS * (push - speed - place)  # The puck drags, and is tied to the middle.
        rate += self.SECONDS * (self.TOPPLE * lean - push - self.DAMPING * rate)
        place += self.SECONDS * speed
        lean += self.SECONDS * rate
        self._age += 1
        dropped = np.abs(lean).max(axis=1) > self.LIMIT
        endings, returns = [], []
        if (ended := np.flatnonzero(dropped | (self._age == 1000))).size:
            for agent, seen in zip(ended.tolist(), vectors(self._seen()[ended]), strict=True):
                reward = -1.0 if dropped[agent] else 0.1
                endings.append(Record(agent, seen, reward, done=True, interrupted=not dropped[agent]))
                returns.append(0.1 * (self._age[agent] - 1) + reward)
            self._restart(ended)
        return Tick({self.KEY: endings + self._decisions()}, returns)

    def _restart(self, agents):
        self._state[:, agents], self._age[agents] = 0, 0
        self._state[2, agents] = self._rng.uniform(-0.2, 0.2, (len(agents), 2))

    def _seen(self):
        return self._state.transpose(1, 0, 2).reshape(self._count, 8)

    def _decisions(self):
        rewards = (0.1 * (self._age > 0)).tolist()
        return list(map(Record, range(self._count), vectors(self._seen()), rewards))


class Basic:
    """The rules of Unity's Basic: 0.1 lies three cells to the left, and 1 seven to the right. At best 0.93."""

    KEY, GOALS = "Basic?team=0", ((7, 0.1), (17, 1.0))
    brains: ClassVar = {KEY: Brain(branches=(3,))}

    def __init__(self, agents=1):
        self._count = agents

    def reset(self, rng):
        self._cells, self._totals = [10] * self._count, [0.0] * self._count
        return Tick({self.KEY: [self._record(agent, 0.0) for agent in range(self._count)]})

    def step(self, actions):
        endings, decisions, returns = [], [], []
        for agent, (choice,) in enumerate(actions[self.KEY][1]):
            self._cells[agent] += (0, -1, 1)[choice]
            prize = dict(self.GOALS).get(self._cells[agent], 0)
            self._totals[agent] += (reward := prize - 0.01)
            if prize:
                endings.append(self._record(agent, reward, done=True))
                returns.append(self._totals[agent])
                self._cells[agent], self._totals[agent], reward = 10, 0.0, 0.0
            decisions.append(self._record(agent, reward))
        return Tick({self.KEY: endings + decisions}, returns)

    def _record(self, agent, reward, **ending):
        return Record(agent, vectors(np.eye(20)[[self._cells[agent]]])[0], reward, **ending)


@dataclass
class _Chooser:
    id: int
    length: int  # decisions in this episode
    due: int  # the tick of its next record
    decided: int = 0
    unsent: float = 0.0
    total: float = 0.0
    cue: tuple = ()


class Choose:
    """Do what the observation says: pick a door of 4 and a hand of 2, and aim at -0.5 or 0.5.

    Each part earns a third. An episode of 1 to 3 decisions is worth at most 1, and about 0.45 by chance.
    One wrong door is masked. Agents decide every 1 to 3 ticks, and some are replaced when they end.
    """

    KEY = "Choose?team=0"
    brains: ClassVar = {KEY: Brain(continuous=1, branches=(4, 2))}

    def __init__(self, agents=8):
        self._ids = list(range(agents))

    def reset(self, rng):
        self._rng, self._now = rng, 0
        self._agents = [self._begin(agent) for agent in self._ids]
        return self._advance()

    def step(self, actions):
        continuous, discrete = actions.get(self.KEY, ((), ()))
        for agent, (aim,), (door, hand) in zip(self._deciding, continuous, discrete, strict=True):
            right_door, right_hand, target = agent.cue
            parts = int(door == right_door) + int(hand == right_hand) + max(0.0, 1 - abs(float(aim) - target))
            agent.unsent = parts / 3 / agent.length
            agent.total += agent.unsent
            agent.decided += 1
            agent.due = self._now + int(self._rng.integers(1, 4))
        return self._advance()

    def _begin(self, agent):
        return _Chooser(agent, int(self._rng.integers(1, 4)), self._now + int(self._rng.integers(3)))

    def _advance(self):
        self._now = min(agent.due for agent in self._agents)
        records, returns, self._deciding = [], [], []
        for seat, agent in enumerate(self._agents):
            if agent.due == self._now and agent.decided == agent.length:
                records.append(Record(agent.id, floats(np.zeros(7)), agent.unsent, done=True))
                returns.append(agent.total)
                if self._rng.random() < 0.3:
                    self._ids[seat] = max(self._ids) + 1
                agent = self._agents[seat] = self._begin(self._ids[seat])
            if agent.due == self._now:
                records.append(self._ask(agent))
                self._deciding.append(agent)
        return Tick({self.KEY: records}, returns)

    def _ask(self, agent):
        door, hand, side, offset = self._rng.integers((4, 2, 2, 3)).tolist()
        agent.cue = door, hand, side - 0.5
        seen = [*np.eye(4)[door], *np.eye(2)[hand], side - 0.5]
        forbidden = tuple(place == (door + 1 + offset) % 4 for place in range(6))
        return Record(agent.id, floats(seen), agent.unsent, forbidden=forbidden)


class Camera:
    """One decision an episode, with three branches that each need another sensor and earn a third.

    The first names the colour of a square in a PNG, the second the sign that 1 to 4 entities share,
    the third the goal signal. The vector sensor is noise. Chance earns 4/9.
    """

    KEY = "Camera?team=0"
    brains: ClassVar = {KEY: Brain(branches=(3, 2, 2))}
    IMAGE = (3, 36, 40)

    def __init__(self, agents=4):
        self._count = agents

    def reset(self, rng):
        self._rng = rng
        return Tick({self.KEY: self._deal()})

    def step(self, actions):
        rewards = (actions[self.KEY][1] == self._answers).mean(axis=1).tolist()
        endings = [asked._replace(reward=rewards[asked.id], done=True) for asked in self._asked]
        return Tick({self.KEY: endings + self._deal()}, rewards)

    def _deal(self):
        self._answers = self._rng.integers((3, 2, 2), size=(self._count, 3))
        self._asked = [Record(agent, self._show(*answer)) for agent, answer in enumerate(self._answers)]
        return self._asked

    def _show(self, colour, sign, goal):
        pixels, entities = np.zeros(self.IMAGE, np.uint8), np.zeros((4, 3))
        top, left, count = self._rng.integers((0, 0, 1), (20, 24, 5))
        pixels[colour, top : top + 16, left : left + 16] = 255
        entities[:count, 0], entities[:count, 1:] = 2 * sign - 1, self._rng.uniform(-1, 1, (count, 2))
        return (
            floats(entities, "buffer")
            + compressed(png_file(pixels), self.IMAGE, "camera", mapping=(0, 1, 2))
            + floats(np.eye(2)[goal], "goal", goal=True)
            + floats(self._rng.normal(size=3), "vector")
        )


class Teams:
    """Groups of 4 each surround a crate. Only the group is paid: for the way that its members make good.

    Every member has a post on one side of the crate, and starts 8 moves from it. It sees the way to its own
    post and its groupmates' ways to theirs, and stays or moves along one axis. An episode has 8 decisions.
    It is worth at most 1, and less than 0 by chance.
    """

    KEY = "Teams?team=0"
    brains: ClassVar = {KEY: Brain(branches=(5,))}
    MEMBERS, DECISIONS = 4, 8
    MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])

    def __init__(self, agents=16):
        self._shape = max(agents // self.MEMBERS, 1), self.MEMBERS
        self._own_first = [np.roll(range(self.MEMBERS), -member) for member in range(self.MEMBERS)]

    def reset(self, rng):
        self._rng = rng
        return Tick({self.KEY: self._begin()})

    def step(self, actions):
        before = self._worth()
        self._way -= self.MOVES[actions[self.KEY][1].reshape(self._shape)]
        self._age += 1
        worth = self._worth()
        if self._age < self.DECISIONS:
            return Tick({self.KEY: self._records(worth - before)})
        return Tick({self.KEY: self._records(worth - before, done=True) + self._begin()}, worth.tolist())

    def _begin(self):
        across = self._rng.integers(self.DECISIONS + 1, size=self._shape)
        way = np.stack([across, self.DECISIONS - across], axis=2)  # [groups, members, 2]
        self._way, self._age = way * self._rng.choice([-1, 1], way.shape), 0
        return self._records(np.zeros(len(way)))

    def _worth(self):
        return 1 - np.abs(self._way).sum(axis=2).mean(axis=1) / self.DECISIONS

    def _records(self, earned, done=False):
        seen = self._way[:, self._own_first].reshape(-1, 2 * self.MEMBERS) / 4
        groups = np.arange(len(seen)) // self.MEMBERS
        return [
            Record(agent, vector, done=done, group=group + 1, group_reward=float(earned[group]))
            for agent, (vector, group) in enumerate(zip(vectors(seen), groups.tolist(), strict=True))
        ]


class Dash:
    """One step, which earns up to 1 by chance. A flaw in the game adds a tenth of the time scale."""

    KEY = "Dash?team=0"
    brains: ClassVar = {KEY: Brain(continuous=1)}

    def __init__(self, agents=8):
        self._seen = vectors(np.ones((agents, 1)))
        self.time_scale = None  # The client keeps it up to date.

    def reset(self, rng):
        self._rng = rng
        return Tick({self.KEY: self._decisions()})

    def step(self, actions):
        rewards = (self._rng.random(len(self._seen)) + self.time_scale / 10).tolist()
        endings = [Record(agent, seen, rewards[agent], done=True) for agent, seen in enumerate(self._seen)]
        return Tick({self.KEY: endings + self._decisions()}, rewards)

    def _decisions(self):
        return [Record(agent, seen) for agent, seen in enumerate(self._seen)]


class Quiz:
    """Two teams of one behavior, in pairs. Each agent sees which of two answers is right for it, and gives one.

    Whoever alone is right wins 1 from the other.
    """

    KEYS = "Quiz?team=0", "Quiz?team=1"
    brains: ClassVar = dict.fromkeys(KEYS, Brain(branches=(2,)))

    def __init__(self, agents=64):
        self._ids = np.arange(agents).reshape(2, -1)  # [teams, pairs]

    def reset(self, rng):
        self._rng = rng
        return Tick(dict(zip(self.KEYS, self._ask(), strict=True)))

    def step(self, actions):
        right = (np.array([actions[key][1][:, 0] for key in self.KEYS]) == self._answers).astype(float)
        records = {
            key: [
                asked._replace(reward=reward, done=True) for asked, reward in zip(team, rewards, strict=True)
            ]
            for key, team, rewards in zip(self.KEYS, self._asked, (right - right[::-1]).tolist(), strict=True)
        }
        return Tick({key: records[key] + team for key, team in zip(self.KEYS, self._ask(), strict=True)})

    def _ask(self):
        self._answers = self._rng.integers(2, size=self._ids.shape)
        self._asked = [
            list(map(Record, ids.tolist(), vectors(np.eye(2)[answers])))
            for ids, answers in zip(self._ids, self._answers, strict=True)
        ]
        return self._asked


SCENES = {
    "balance": Balance,
    "basic": Basic,
    "camera": Camera,
    "choose": Choose,
    "corridor": Corridor,
    "crane": Crane,
    "dash": Dash,
    "oddities": Oddities,
    "puppet": Puppet,
    "quiz": Quiz,
    "teams": Teams,
}
