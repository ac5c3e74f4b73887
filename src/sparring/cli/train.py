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

    from sparring.run.training import (
        run_training,  # Last, so that a mistake in the config is reported at once.
    )

    run_training(settings, live=sys.stdout.isatty())
