"""A program that speaks the game's side of the Godot RL Agents protocol, and shares no code with the trainer."""

import sys
from pathlib import Path

from tests.programs import write_program


def write_game(folder, *options):
    """Write an exported game that always has these `options`, and return the value to give to `--env`."""
    game = Path(folder, "Fake" + {"win32": ".exe", "darwin": ".app"}.get(sys.platform, ".x86_64"))
    write_program(
        game / "Contents/MacOS/Fake" if sys.platform == "darwin" else game, "tests.fake_godot", after=options
    )
    return f"godot:{game}"
