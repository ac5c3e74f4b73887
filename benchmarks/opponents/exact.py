"""Exact measures of a model in games that are small enough to search."""

import copy
from pathlib import Path
from typing import Any

import sparring
from benchmarks.opponents.games import Poker, observation


def load(model: Path, game: Any, *, deterministic: bool = False) -> sparring.Agent:
    seat = game.possible_agents[0]
    return sparring.load(
        model, game.observation_space(seat), game.action_space(seat), deterministic=deterministic
    )


def exploitability(model: Path, poker: Poker, *, deterministic: bool = False) -> float:
    """The chips that a best response wins in a hand, averaged over the two seats. OpenSpiel works it out."""
    from open_spiel.python.algorithms.exploitability import exploitability as of_policy
    from open_spiel.python.policy import TabularPolicy

    agent, table = load(model, poker), TabularPolicy(poker.game)
    for state, row in zip(table.states, table.action_probability_array, strict=True):
        row[:] = agent.probabilities(observation(state, state.current_player(), len(row)))
        if deterministic:
            row[:] = [choice == row.argmax() for choice in range(len(row))]
    return float(of_policy(poker.game, table))


def lost_lines(model: Path, game: Any) -> int:
    """How many lines of play beat the model's most likely moves, with it moving first or second."""
    agent = load(model, game, deterministic=True)

    def losses(game: Any, seat: str) -> int:
        seen, _, over, _, _ = game.last()
        if over:
            return int(game.rewards[seat] < 0)
        moves = [agent.act(seen)] if game.agent_selection == seat else seen["action_mask"].nonzero()[0]
        lost = 0
        for move in moves:
            # The game pickles as a new one, so only its attributes can be copied.
            line = object.__new__(type(game))
            vars(line).update(copy.deepcopy(vars(game)))
            line.step(int(move))
            lost += losses(line, seat)
        return lost

    game.reset()
    return sum(losses(game, seat) for seat in game.possible_agents)
