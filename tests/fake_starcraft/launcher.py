"""Makes the stand-in look like an installed game."""

import shlex
import sys
from pathlib import Path

import sparring
from sparring.config.starcraft import MINI_GAMES

CAN_LAUNCH = sys.platform != "win32"  # There the game has to be an .exe.


def install_game(root, *quirks):
    """Fill the folder that SC2PATH will name. For the quirks, see `__main__`."""
    program = "SC2.app/Contents/MacOS/SC2" if sys.platform == "darwin" else "SC2_x64"
    script = Path(root, "Versions", "Base75689", program)
    script.parent.mkdir(parents=True, exist_ok=True)
    sources = f"{Path(__file__).resolve().parents[2]}:{Path(sparring.__file__).parents[1]}"
    script.write_text(
        "#!/bin/sh\n"
        f"export PYTHONPATH={shlex.quote(sources)} OPENBLAS_NUM_THREADS=1\n"
        f'exec {shlex.quote(sys.executable)} -P -m tests.fake_starcraft "$@" -quirks {shlex.join(quirks)}\n',
        encoding="utf-8",
    )
    script.chmod(0o755)
    maps = Path(root, "Maps", "mini_games")
    maps.mkdir(parents=True, exist_ok=True)
    for name in (*MINI_GAMES, "Damaged"):
        (maps / f"{name}.SC2Map").write_text(name, encoding="utf-8")
    return root
