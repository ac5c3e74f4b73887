"""Makes the fake game look like a built player."""

import shlex
import sys
from pathlib import Path

CAN_LAUNCH = sys.platform != "win32"  # There a player has to be an .exe.


def write_player(folder, *options, name="FakeUnity"):
    """Write a player that always has these `options` into `folder`, and return the path to give to `--env`."""
    player = Path(folder, f"{name}.app" if sys.platform == "darwin" else f"{name}.x86_64")
    script = player / "Contents" / "MacOS" / name if sys.platform == "darwin" else player
    script.parent.mkdir(parents=True, exist_ok=True)
    root = shlex.quote(str(Path(__file__).resolve().parents[2]))
    script.write_text(
        "#!/bin/sh\n"
        f"export PYTHONPATH={root} OPENBLAS_NUM_THREADS=1\n"
        f'exec {shlex.quote(sys.executable)} -P -m tests.fake_unity {shlex.join(options)} "$@"\n',
        encoding="utf-8",
    )
    script.chmod(0o755)
    return player
