"""Makes a Python module of the tests look like a built program."""

import io
import shlex
import sys
import zipfile
from importlib import resources
from pathlib import Path

import sparring

_SOURCES = [str(Path(__file__).resolve().parents[1]), str(Path(sparring.__file__).parents[1])]
_MAIN = """\
import os, runpy, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path[:0] = {sources!a}
sys.argv[1:] = [*{before!a}, *sys.argv[1:], *{after!a}]
runpy.run_module({module!a}, run_name="__main__")
"""


def write_program(path, module, before=(), after=()):
    """Write a program that runs `module`, with its own arguments between `before` and `after`."""
    main = _MAIN.format(sources=_SOURCES, module=module, before=list(before), after=list(after))
    path.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        path.write_bytes(_exe(main))
    else:
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", main])} "$@"\n', "utf-8")
        path.chmod(0o755)


def _exe(main):
    """As pip makes one: a launcher, a line that names Python, and a zip. Like a game, it has no console."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("__main__.py", main)
    launcher = (resources.files("distlib") / "w64.exe").read_bytes()
    python = Path(sys.executable).with_name("pythonw.exe")
    return launcher + f'#!"{python}"\n'.encode() + archive.getvalue()
