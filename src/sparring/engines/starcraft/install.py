"""Finding an installed StarCraft II and its maps."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from sparring.config.fields import did_you_mean
from sparring.errors import GameError

_GAME_SOURCE = "https://github.com/Blizzard/s2client-proto#downloads"
_MAP_SOURCE = "https://github.com/google-deepmind/pysc2#get-the-maps"
# The usual root folder, and the program inside a version's folder.
_PLACES = {
    "win32": ("C:/Program Files (x86)/StarCraft II", "SC2_x64.exe"),
    "darwin": ("/Applications/StarCraft II", "SC2.app/Contents/MacOS/SC2"),
    "linux": ("~/StarCraftII", "SC2_x64"),
}


class Install(NamedTuple):
    """The newest version of the game, and how to start it."""

    root: Path
    program: Path
    working_folder: Path | None
    environment: dict[str, str]
    arguments: tuple[str, ...] = ()


class GameMap(NamedTuple):
    path: str  # inside the Maps folder
    data: bytes


def find_install(platform: str = sys.platform) -> Install:
    usual_root, program = _PLACES.get(platform, _PLACES["linux"])
    root = Path(os.environ.get("SC2PATH") or usual_root).expanduser().absolute()
    versions = [each for each in (root / "Versions").glob("Base*") if each.name[4:].isdecimal()]
    versions = [each for each in versions if (each / program).is_file()]
    if not versions:
        raise GameError(
            f"StarCraft II is not in {root}: there is no Versions/BaseNNNNN/{program}. Set SC2PATH to its folder, "
            f"or get it from Blizzard ({_GAME_SOURCE}). --env builtin:MoveToBeacon is a simulation that needs no game."
        )
    newest = max(versions, key=lambda version: int(version.name[4:]))
    environment = dict(os.environ)
    if platform == "linux":
        folders = [environment.get("LD_LIBRARY_PATH"), str(root / "Libs")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    working_folder = root / "Support64" if platform == "win32" else None
    # Where the game has graphics, every copy would otherwise take the whole screen.
    arguments = ("-displayMode", "0") if platform in ("win32", "darwin") else ()
    return Install(root, newest / program, working_folder, environment, arguments)


def read_map(root: Path, name: str) -> GameMap:
    folder = root / "Maps" / "mini_games"
    maps = {path.stem: path for path in sorted(folder.glob("*.SC2Map"))}
    if name not in maps:
        present = f" It has: {', '.join(maps)}." if maps else ""
        raise GameError(
            f"There is no map {name!r} in {folder}.{did_you_mean(name, maps)}{present} "
            f"The mini-games are a separate download: {_MAP_SOURCE}."
        )
    try:
        return GameMap(f"mini_games/{name}.SC2Map", maps[name].read_bytes())
    except OSError as error:
        raise GameError(f"Cannot read {maps[name]}: {error.strerror}. Check its permissions.") from error
