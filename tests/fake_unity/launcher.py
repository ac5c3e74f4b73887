"""Makes the fake game look like a built player."""

import sys
from pathlib import Path

from tests.programs import write_program


def write_player(folder, *options, name="FakeUnity"):
    """Write a player that always has these `options` into `folder`, and return the path to give to `--env`."""
    player = Path(folder, name + {"win32": ".exe", "darwin": ".app"}.get(sys.platform, ".x86_64"))
    program = player / "Contents" / "MacOS" / name if sys.platform == "darwin" else player
    write_program(program, "tests.fake_unity", before=options)
    return player
