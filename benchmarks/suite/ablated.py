"""The `sparring` command with one part of the auto preset changed. The ablation's name comes first."""

import pkgutil
import sys

from benchmarks.suite.tasks import ABLATIONS


def main(ablation: str, *arguments: str) -> int:
    for target, value in ABLATIONS[ablation].patches.items():
        module, _, path = target.partition(":")
        owner, _, name = path.rpartition(".")
        holder = pkgutil.resolve_name(f"sparring.{module}:{owner}")
        getattr(
            holder, name
        )  # A name that is gone must fail here, and not pass for a part that does not matter.
        setattr(holder, name, value)

    from sparring.cli.main import main as sparring
    from sparring.fast.restated import FINGERPRINTS

    FINGERPRINTS.clear()  # The kernels read the same constants.
    return sparring(list(arguments))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
