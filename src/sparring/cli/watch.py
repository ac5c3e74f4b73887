"""Film a trained run or an ONNX model at play, as a GIF or a video."""

import argparse
from pathlib import Path

from sparring.cli.arguments import finite_number
from sparring.cli.playing import MODEL_HELP, add_play_arguments, game_settings, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("watch.gif"),
        metavar="FILE",
        help="a .gif or an .mp4, which is replaced if it exists (default: watch.gif)",
    )
    parser.add_argument("--seconds", type=finite_number, default=10, help="the film's length (default: 10)")
    parser.add_argument(
        "--speed", type=finite_number, default=1, metavar="X", help="play this much faster (default: 1)"
    )
    add_play_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.tools.watch.film import Film, film_models

    film = Film(arguments.output, arguments.seconds, arguments.speed)
    with game_settings(arguments) as settings:
        film_models(
            arguments.model,
            settings,
            film,
            deterministic=arguments.greedy,
            import_encoders=arguments.import_encoders,
        )
    say(f"Wrote {film.path} ({film.path.stat().st_size / 1000:,.0f} kB).")
