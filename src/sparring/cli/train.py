"""Train agents, and export each behavior as an ONNX model."""

import argparse
import sys

from sparring.config.flags import add_run_flags, flag_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.load import load_settings
    from sparring.envs.catalog import default_config

    settings = load_settings(
        arguments.config or default_config(arguments.env_path), flag_overrides(arguments)
    )

    # Only now, so that a mistake in the config is reported without waiting for PyTorch.
    from sparring.run.restore import with_saved_networks
    from sparring.run.training import run_training

    run_training(settings if arguments.config else with_saved_networks(settings), live=sys.stdout.isatty())
