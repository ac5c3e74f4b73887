"""Check a configuration, and print the settings that it resolves to."""

import argparse
import sys

from sparring.config.flags import add_run_flags, flag_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from sparring.config.load import load_settings, settings_yaml
    from sparring.engines.catalog import default_config
    from sparring.training.configure import with_tuned_preset

    source = arguments.config or with_tuned_preset(default_config(arguments.env_path))
    settings = load_settings(source, flag_overrides(arguments), runnable=False)
    # As bytes: redirected into a file, the text must be UTF-8 whatever the console's encoding.
    sys.stdout.buffer.write(settings_yaml(settings).encode())
