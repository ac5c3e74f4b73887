"""Makes the stand-in look like an installed game."""

import sys
from pathlib import Path

from sparring.config.starcraft import MINI_GAMES
from tests.programs import write_program


def install_game(root, *quirks):
    """Fill the folder that SC2PATH will name. For the quirks, see `__main__`."""
    program = {"win32": "SC2_x64.exe", "darwin": "SC2.app/Contents/MacOS/SC2"}.get(sys.platform, "SC2_x64")
    path = Path(root, "Versions", "Base75689", program)
    write_program(path, "tests.fake_starcraft", after=["-quirks", *quirks])
    Path(root, "Support64").mkdir(exist_ok=True)  # The game's working folder on Windows.
    maps = Path(root, "Maps", "mini_games")
    maps.mkdir(parents=True, exist_ok=True)
    for name in (*MINI_GAMES, "Damaged"):
        (maps / f"{name}.SC2Map").write_text(name, encoding="utf-8")
    return root
