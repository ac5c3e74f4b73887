"""An engine of your own: a game that talks to the trainer in batches, with no Gymnasium between them.

    python engine.py

From this folder, every command takes it too. What follows the class is the game's name:

    sparring train --env engine:Corridor:long --num-envs 2
    sparring eval results/ppo --env engine:Corridor:long
"""

import numpy as np

import sparring
from sparring.extend import (
    DECIDING,
    TERMINATED,
    TRUNCATED,
    Actions,
    Advice,
    BehaviorSpec,
    ConfigError,
    Engine,
    Env,
    Launch,
    Report,
    Sensor,
    Settings,
    Stat,
    Steps,
)

BEHAVIOR = "Walker"
LENGTHS = {"short": 4, "long": 8}  # cells from the middle of the corridor to either end


class Walkers(Env):
    """Each walker starts in the middle of a corridor, and a sign shows which end pays 1. Guessing earns under 0.5."""

    def __init__(self, count: int, length: int, seed: int) -> None:
        self.behaviors = {BEHAVIOR: BehaviorSpec((Sensor("place and sign", (2,)),), branches=(2,))}
        self.length, self.rng = length, np.random.default_rng(seed)
        self.everyone = np.arange(count)
        self.place, self.sign, self.age = np.zeros((3, count), int)

    def reset(self) -> Report:
        self.restart(self.everyone)
        return Report({BEHAVIOR: self.rows(self.everyone, 0, DECIDING)})

    def step(self, actions: dict[str, Actions]) -> Report:
        self.place += 2 * actions[BEHAVIOR].discrete[:, 0] - 1
        self.age += 1
        at_an_end = np.abs(self.place) == self.length
        ended = np.flatnonzero(at_an_end | (self.age == 3 * self.length))
        won = self.place[ended] == self.sign[ended] * self.length
        stats = [
            Stat("Corridor/Success", success, behavior=BEHAVIOR, agent=agent)
            for agent, success in zip(ended, won, strict=True)
        ]
        # An agent whose episode ends has two rows: its last, and then the first of its next episode.
        last = self.rows(ended, won, np.where(at_an_end[ended], TERMINATED, TRUNCATED))
        self.restart(ended)
        return Report({BEHAVIOR: Steps.join([last, self.rows(self.everyone, 0, DECIDING)])}, stats)

    def restart(self, agents: np.ndarray) -> None:
        self.place[agents] = self.age[agents] = 0
        self.sign[agents] = self.rng.choice([-1, 1], len(agents))

    def rows(self, agents: np.ndarray, reward: np.ndarray | float, ending: np.ndarray | int) -> Steps:
        seen = np.stack([self.place[agents] / self.length, self.sign[agents]], axis=1)
        return Steps.solo(agents, [seen], np.full(len(agents), reward), np.full(len(agents), ending))


class CorridorSettings(Settings):
    """What users may write under `env_settings.env_kwargs`."""

    walkers: int = 16


class Corridor(Engine):
    """Opens one copy of the game. Sparring pools as many as `num_envs` asks for."""

    Settings = CorridorSettings
    advice = Advice(reward_code="Walkers.step", observation_code="Walkers.rows")

    def open(self, launch: Launch) -> Env:
        if (name := self.name or "short") not in LENGTHS:
            raise ConfigError(f"There is no corridor {name!r}. Choose one of: {', '.join(LENGTHS)}.")
        return Walkers(launch.options.walkers, LENGTHS[name], launch.seed)

    def default_config(self) -> dict:
        behavior = {
            "max_steps": 10_000,
            "summary_freq": 2_000,
            "hyperparameters": {"batch_size": 128, "buffer_size": 512, "learning_rate": 0.003},
            "network_settings": {"hidden_units": 32},
        }
        return {"behaviors": {BEHAVIOR: behavior}}


if __name__ == "__main__":
    result = sparring.train(Corridor("short"), run_id="corridor", seed=1, force=True)
    score = sparring.evaluate(result.models[BEHAVIOR], Corridor("short"), seed=2)[BEHAVIOR]
    print(f"Mean reward: {score.total.mean:.2f}")
