"""Score a trained run or an ONNX model in a game."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict

from sparring.cli.arguments import add_play_arguments
from sparring.config.flags import flag_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_play_arguments(parser, also="; in StarCraft II also baseline:random or baseline:scripted")
    parser.add_argument("--json", action="store_true", help="print only a JSON object of scores by behavior")


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.load import load_settings
    from sparring.insight.evaluate import evaluate_models
    from sparring.run.reporting.console import printable

    settings = load_settings(arguments.config, flag_overrides(arguments))
    with redirect_stdout(sys.stderr):  # What a Python game prints is not part of the result.
        scores = evaluate_models(
            arguments.model,
            settings,
            arguments.episodes,
            deterministic=arguments.greedy,
            import_encoders=arguments.import_encoders,
        )
    if arguments.json:
        print(json.dumps({name: asdict(score) for name, score in scores.items()}))
        return
    for name, score in scores.items():
        group = f", group reward {score.mean_group_reward:.3f}" if score.mean_group_reward else ""
        print(
            f"{printable(name, sys.stdout.encoding)}: mean reward {score.mean_reward:.3f} "
            f"(std {score.std_reward:.3f}, {score.min_reward:.3f} to {score.max_reward:.3f}){group} "
            f"over {score.episodes} episodes of {score.mean_length:.1f} decisions"
        )
