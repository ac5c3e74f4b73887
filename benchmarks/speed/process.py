"""Running a contender in a process of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

Result = dict[str, float | None]  # the figures of one run, by name

BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measured(command: Sequence[str], variables: Mapping[str, str]) -> tuple[str, float]:
    """Its output, and the peak memory of its largest process in MB. A failure ends the benchmark."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **variables})
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output[-2000:]}")
    return output, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 2**20
