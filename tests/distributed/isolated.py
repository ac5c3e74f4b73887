"""Runs a command in a network namespace that has only loopback.

Ray must not be started outside one in a test or a benchmark: even with its dashboard and usage statistics off, its
head process asks the clouds' metadata addresses where it is.
"""

import os
import shutil
import socket
import struct
import subprocess
import sys
from functools import cache

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1  # Linux's SIOCSIFFLAGS and IFF_UP


@cache
def can_isolate():
    return (
        bool(shutil.which("unshare"))
        and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode
    )


def isolated(command):
    """The same process id goes on to be the command's."""
    return [*_UNSHARE, sys.executable, "-P", __file__, *map(str, command)]


if __name__ == "__main__":
    import fcntl

    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | {"RAY_USAGE_STATS_ENABLED": "0"})
