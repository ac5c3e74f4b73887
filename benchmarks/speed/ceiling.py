"""Takes `sparring train`'s arguments, and answers every decision with zeros: the speed of a trainer that costs nothing.

It does decode each message, since it has to know how many agents wait for an action.
"""

import argparse
from contextlib import closing

import numpy as np

from sparring.config.flags import add_run_flags, flag_overrides
from sparring.config.load import load_settings
from sparring.engines.catalog import open_env
from sparring.steps import DECIDING, Actions


def main() -> None:
    add_run_flags(parser := argparse.ArgumentParser(description=__doc__))
    arguments = parser.parse_args()
    settings = load_settings(arguments.config, flag_overrides(arguments))
    ((name, behavior),) = settings.behaviors.items()
    with closing(open_env(settings, settings.env_settings.seed, None)) as env:
        report, left = env.reset(), behavior.max_steps
        spec = env.behaviors[name]
        while left > 0:
            count = np.count_nonzero(report.steps[name].ending == DECIDING)
            zeros = np.zeros((count, spec.continuous), np.float32), np.zeros((count, len(spec.branches)), int)
            report, left = env.step({name: Actions(*zeros)}), left - count


if __name__ == "__main__":
    main()
