"""Record a trained run or an ONNX model as a .demo file."""

import argparse
from pathlib import Path

from sparring.cli.playing import MODEL_HELP, add_episodes, add_play_arguments, game_settings, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="PATH",
        help="a .demo file, or a folder that gets one for each behavior",
    )
    parser.add_argument("--force", action="store_true", dest="overwrite", help="replace a file that exists")
    add_episodes(parser)
    add_play_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.tools.record import record_models

    with game_settings(arguments) as settings:
        recorded = record_models(
            arguments.model,
            settings,
            arguments.episodes,
            arguments.output,
            deterministic=arguments.greedy,
            overwrite=arguments.overwrite,
            import_encoders=arguments.import_encoders,
        )
    for name, each in recorded.items():
        say(
            f"{name}: {each.score.episodes} episodes, mean reward {each.score.mean_reward:.3f}, in {each.path}"
        )
