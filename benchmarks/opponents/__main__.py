"""Train two-player games with no config but --max-steps, and measure how strong the final models are.

    python -m benchmarks.opponents [GAME ...] [--seeds 201 202 203] [--results FOLDER]

A run that is already in the results folder is not repeated. Needs the `benchmarks` extra.
"""

import argparse
import pkgutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import sparring
from benchmarks.opponents import exact, games

MATCHES = 2000
TIC_TAC_TOE, CONNECT_FOUR = "pettingzoo.classic.tictactoe_v3", "pettingzoo.classic.connect_four_v3"

Figures = dict[str, float]


class Game(NamedTuple):
    env: str
    steps: int
    measure: Callable[[Path, str], Figures]


def points(model: Path, env: str, **opponents: object) -> Figures:
    """Its share against each, when it samples and when it takes its most likely action."""
    how = {"settings": {"env_settings": {"num_envs": 50}}, "episodes": MATCHES // 2, "seed": 1_000_000}
    return {
        name + ", deterministic" * greedy: sparring.duel(
            model, opponent, env, deterministic=greedy, **how
        ).points.mean
        for name, opponent in {"random": "baseline:random", **opponents}.items()
        for greedy in (False, True)
    }


def lines(model: Path, env: str) -> Figures:
    return {"lost lines": exact.lost_lines(model, pkgutil.resolve_name(TIC_TAC_TOE).env().unwrapped)}


def exploitability(model: Path, env: str) -> Figures:
    poker = pkgutil.resolve_name(env.removeprefix("pettingzoo:"))()
    return {
        "exploitability": exact.exploitability(model, poker),
        "deterministic": exact.exploitability(model, poker, deterministic=True),
    }


GAMES = {
    "tic-tac-toe": Game(f"pettingzoo:{TIC_TAC_TOE}", 300_000, lines),
    "connect-four": Game(
        f"pettingzoo:{CONNECT_FOUR}",
        2_000_000,
        lambda *where: points(*where, win_or_block=games.win_or_block),
    ),
    "kuhn": Game("pettingzoo:benchmarks.opponents.games:kuhn", 300_000, exploitability),
    "leduc": Game("pettingzoo:benchmarks.opponents.games:leduc", 2_000_000, exploitability),
    "sumo": Game("builtin:Sumo", 500_000, points),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("games", nargs="*", help=f"by default all: {', '.join(GAMES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203])
    parser.add_argument("--results", type=Path, default=Path("results", "opponents"))
    options = parser.parse_args()

    for name in options.games or GAMES:
        game = GAMES[name]
        for seed in options.seeds:
            folder, began = options.results / f"{name}-{seed}", time.process_time()
            where = {"results_dir": options.results, "run_id": folder.name, "seed": seed, "verbose": False}
            if not any(folder.glob("*.onnx")):
                sparring.train(game.env, {"default_settings": {"max_steps": game.steps}}, force=True, **where)
            seconds, (model,) = time.process_time() - began, folder.glob("*.onnx")
            figures = "; ".join(f"{key} {value:.4g}" for key, value in game.measure(model, game.env).items())
            print(f"{name}, seed {seed}, {seconds:.0f} s of training: {figures}", flush=True)


if __name__ == "__main__":
    main()
