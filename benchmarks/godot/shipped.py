"""Score a run's GDScript in the real engine, with no trainer attached, beside `sparring eval` of the same weights.

    python -m benchmarks.godot.shipped PROJECT RUN_FOLDER

It needs the engine in the variable GODOT, and works in a copy of the project.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.process import measured

SPARRING = [sys.executable, "-m", "sparring"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    (checkpoint,) = options.run.glob("*/checkpoint.pt")
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(options.project, Path(scratch, "project"))
        shutil.copy(Path(__file__).with_suffix(".gd"), project)
        measured(
            [*SPARRING, "export", str(checkpoint), "--format=gdscript", f"--output={project}/policy.gd"], {}
        )
        engine = [os.environ["GODOT"], "--headless", "--fixed-fps", "60", "--path", str(project)]
        output, _ = measured([*engine, "--script", "shipped.gd", "--", str(options.episodes)], {})
    (result,) = (json.loads(line) for line in output.splitlines() if line.startswith('{"'))
    returns = result["returns"]
    error = statistics.stdev(returns) / len(returns) ** 0.5
    print(
        f"GDScript: {statistics.mean(returns):.3f} (standard error {error:.3f}) over {len(returns)} episodes,"
    )
    print(f"at {result['milliseconds']:.2f} ms a decision.")
    flags = [f"--env=godot:{options.project}", f"--episodes={options.episodes}"]
    print(measured([*SPARRING, "eval", str(checkpoint), *flags], {})[0])


if __name__ == "__main__":
    main()
