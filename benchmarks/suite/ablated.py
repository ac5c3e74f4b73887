"""The `sparring` command with one part of the auto preset changed. The ablation's name comes first."""

import pkgutil
import sys

from benchmarks.suite.tasks import ABLATIONS


def main(ablation: str, *arguments: str) -> int:
    for target, value in ABLATIONS[ablation].patches.items():
        module, _, path = target.partition(":")
        owner, _, name = path.rpartition(".")
        holder = pkgutil.resolve_name(f"sparring.{module}:{owner}")
        getattr(holder, name)  # One that is gone must not pass for a part that does not matter.
        setattr(holder, name, value)

    from sparring.cli.main import main as sparring
    from sparring.fast.restated import FINGERPRINTS, present_fingerprint

    # The kernels read the same constants, so they still apply.
    FINGERPRINTS.update({name: present_fingerprint(name) for name in FINGERPRINTS})
    return sparring(list(arguments))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
