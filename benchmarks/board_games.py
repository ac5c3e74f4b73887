"""Train by self-play on PettingZoo's board games, and let the exported model meet other players.

    python -m benchmarks.board_games [GAME ...] [--results FOLDER]

A run that is already in the results folder is not repeated. Models sample their moves, as in Unity.
"""

import argparse
import pkgutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import sparring

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
GAMES = {
    "tic-tac-toe": "pettingzoo.classic.tictactoe_v3",
    "connect-four": "pettingzoo.classic.connect_four_v3",
}
MATCHES = 1000

Player = Callable[[dict[str, Any]], int]


def random_player(seed: int) -> Player:
    rng = np.random.default_rng(seed)
    return lambda observation: int(rng.choice(np.flatnonzero(observation["action_mask"])))


def model_player(path: Path, game: Any, seed: int) -> Player:
    seat = game.possible_agents[0]
    return sparring.load(path, game.observation_space(seat), game.action_space(seat), seed=seed).act


def contest(game: Any, ours: Player, theirs: Player) -> Counter[int]:
    """How often our player got 1, 0 and -1. The two take turns at moving first."""
    results: Counter[int] = Counter()
    for match in range(MATCHES):
        game.reset(seed=match)
        seat = game.possible_agents[match % 2]
        for mover in game.agent_iter():
            observation, reward, over, cut_short, _ = game.last()
            if mover == seat and (over or cut_short):
                results[int(reward)] += 1
            game.step(None if over or cut_short else (ours if mover == seat else theirs)(observation))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("games", nargs="*", help=f"by default all: {', '.join(GAMES)}")
    parser.add_argument("--results", type=Path, default=Path("results", "board-games"))
    options = parser.parse_args()

    print("| Game | Opponent | Won | Drawn | Lost |\n|---|---|---|---|---|")
    for name in options.games or GAMES:
        folder, game = options.results / name, pkgutil.resolve_name(GAMES[name]).env()
        if not folder.exists():
            env, config = f"pettingzoo:{GAMES[name]}", EXAMPLES / f"{name}.yaml"
            sparring.train(env, config, results_dir=options.results, run_id=name, seed=1, verbose=False)
        steps = {int(path.stem.rpartition("-")[2]): path for path in folder.glob("player/*.onnx")}
        earlier = {
            f"itself at {step:,} steps": model_player(steps[step], game, 2) for step in sorted(steps)[:-2]
        }
        for label, opponent in {"random": random_player(2), **earlier}.items():
            results = contest(game, model_player(folder / "player.onnx", game, 1), opponent)
            print(f"| {name} | {label} | {results[1]} | {results[0]} | {results[-1]} |", flush=True)


if __name__ == "__main__":
    main()
