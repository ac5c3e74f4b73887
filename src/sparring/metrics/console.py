"""Log lines on the console."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from sparring.metrics.summary import AGAINST, ELO, GROUP_REWARD, HELD_OUT_LOSS, REWARD, Summary

PACKAGE_LOGGER = "sparring"

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@contextmanager
def console_logging(*, debug: bool, stream: TextIO) -> Iterator[None]:
    """Show the package's log records on `stream` as `[INFO] message`, each flushed at once."""
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_Formatter(getattr(stream, "encoding", None) or "utf-8"))
    logger = logging.getLogger(PACKAGE_LOGGER)
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False  # A library that sets up the root logger would double every line.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def printable(text: str, encoding: str | None = None) -> str:
    """One line that a terminal shows and does not obey: control and unencodable characters become escapes."""
    text = _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)
    encoding = encoding or "utf-8"  # A stream in memory has none.
    return text.encode(encoding, "backslashreplace").decode(encoding)


def summary_line(summary: Summary, elapsed: float) -> str:
    """The line that ML-Agents prints at a summary. Users' scripts parse it."""
    parts = [printable(summary.behavior), f"Step: {summary.step}", f"Time Elapsed: {elapsed:.3f} s"]
    reward, group_reward = summary.metrics.get(REWARD), summary.metrics.get(GROUP_REWARD)
    if (held_out := summary.metrics.get(HELD_OUT_LOSS)) is not None:
        parts.append(f"Held-out Loss: {held_out.value:.4f}")
    elif reward is None:
        parts.append("No episode was completed since last summary")
    else:
        parts.append(f"Mean Reward: {reward.statistics.mean:.3f}")
        if group_reward is None:
            parts.append(f"Std of Reward: {reward.statistics.std:.3f}")
        else:
            parts.append(f"Mean Group Reward: {group_reward.statistics.mean:.3f}")
    parts.append("Training" if summary.training else "Not Training")
    if (elo := summary.metrics.get(ELO)) is not None:
        parts.append(f"ELO: {elo.value:.3f}")
    for tag in (tag for tag in summary.metrics if tag.startswith(AGAINST)):
        parts.append(f"Against {printable(tag.removeprefix(AGAINST))}: {summary.metrics[tag].value:.2f}")
    return ". ".join(parts) + "."


def win_rate_table(behavior: str, lines: Sequence[Mapping[str, Any]]) -> str:
    """The learners' record against each snapshot of a behavior."""
    rows = [
        f"Results against the snapshots of {printable(behavior)}:",
        "      step      elo     won   drawn    lost   rate",
    ]
    for line in lines:
        rate = "" if line["win_rate"] is None else f"{line['win_rate']:7.0%}"
        rows.append("{step:10} {elo:8.1f} {wins:7} {draws:7} {losses:7}".format(**line) + rate)
    return "\n".join(rows)


class _Formatter(logging.Formatter):
    def __init__(self, encoding: str) -> None:
        super().__init__("[%(levelname)s] %(message)s")
        self._encoding = encoding

    def format(self, record: logging.LogRecord) -> str:
        lines = super().format(record).expandtabs().splitlines()
        return "\n".join(printable(line, self._encoding) for line in lines)
