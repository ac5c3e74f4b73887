"""Train and export a policy from recordings alone. No game is started: --env only chooses default settings."""

import argparse
from pathlib import Path

from sparring.config.flags import add_run_flags, flag_overrides

_DEFAULTS = {
    "default_settings": {
        "max_steps": 5_000_000,
        "hyperparameters": {"batch_size": 128, "learning_rate": 1e-3},
        "network_settings": {"normalize": True},
    }
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("demos", type=Path, help="a .demo file, or a folder of them")
    parser.add_argument(
        "--behavior",
        metavar="NAME",
        help="what to call it (default: the config's only one, or the recording's)",
    )
    parser.add_argument(
        "--pairing",
        type=str.lower,
        choices=["auto", "next", "same"],
        default="auto",
        help="which record holds the action taken after an observation (default: auto)",
    )
    add_run_flags(parser, stopping=False)


def run(arguments: argparse.Namespace) -> None:
    from sparring.demos.load import load_demonstrations
    from sparring.engines.catalog import default_config
    from sparring.training.configure import run_settings
    from sparring.training.imitating import run_imitation

    defaults = None if arguments.config else default_config(arguments.env_path) or _DEFAULTS
    settings = run_settings(arguments.config, defaults, flag_overrides(arguments))
    order = settings.env_settings.float_image_order
    demonstrations = load_demonstrations(arguments.demos, pairing=arguments.pairing, float_image_order=order)
    run_imitation(demonstrations, settings, arguments.behavior)
