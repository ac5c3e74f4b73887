"""Train agents, and export each behavior as an ONNX model."""

import argparse
import sys

from sparring.config.flags import add_run_flags, flag_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.engines.catalog import default_config
    from sparring.training.configure import run_settings

    defaults = None if arguments.config else default_config(arguments.env_path)
    settings = run_settings(arguments.config, defaults, flag_overrides(arguments))

    # Only now, so that a mistake in the config is reported without waiting for PyTorch.
    from sparring.run import run_training

    run_training(settings, live=sys.stdout.isatty())
