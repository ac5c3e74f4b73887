import io
import logging
import os
import subprocess
import sys

import pytest

from sparring.metrics.console import console_logging

logger = logging.getLogger("sparring.somewhere")


@pytest.mark.parametrize(("debug", "first"), [(False, ""), (True, "[DEBUG] a\n")])
def test_records_show_with_their_level_only_inside_the_block(debug, first, caplog):
    stream = io.StringIO()
    with console_logging(debug=debug, stream=stream):
        logger.debug("a")
        logger.info("b")
        logger.warning("c\r\nd")
    logger.warning("after")

    assert stream.getvalue() == f"{first}[INFO] b\n[WARNING] c\nd\n"
    assert caplog.messages == ["after"]


def test_lines_are_flushed_with_escapes_for_what_the_stream_cannot_show():
    raw = io.BytesIO()
    with console_logging(debug=False, stream=io.TextIOWrapper(raw, "cp1252", newline="")):
        logger.info("%s", "é球\x1b[2J")

        assert raw.getvalue() == b"[INFO] \xe9\\u7403\\x1b[2J\n"


LOGGING_PROGRAM = """
import logging, sys
from sparring.metrics.console import console_logging
from sparring.terminal import unfailing_streams
with unfailing_streams(), console_logging(debug=False, stream=sys.stdout):
    for _ in range(1000):
        logging.getLogger("sparring").info("nobody reads this")
sys.stderr.write("finished")
"""


def test_a_closed_pipe_neither_ends_the_program_nor_changes_its_exit_status(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    read_end, write_end = os.pipe()
    os.close(read_end)

    done = subprocess.run([sys.executable, "-c", LOGGING_PROGRAM], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)

    assert (done.returncode, done.stderr) == (0, b"finished")
