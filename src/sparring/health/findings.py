"""What a check has found, and findings.jsonl, where a run keeps it: one JSON object a line."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from sparring.metrics.logfiles import LogFile, WriteGuard

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_FILE_NAME = "findings.jsonl"

Severity = Literal["fault", "note"]


@dataclass(frozen=True)
class Finding:
    """A fault is likely to stop learning. Anything else worth knowing is a note."""

    code: str  # short and stable, for scripts
    severity: Severity
    summary: str
    evidence: str
    fix: str
    behavior: str | None = None  # None if it is about the whole game
    step: int = 0  # the behavior's, when it was found in training

    def describe(self) -> str:
        return f"{self.summary} {self.evidence} {self.fix}"


def append_finding(file: LogFile, finding: Finding) -> None:
    file.append(f"{json.dumps({'version': FORMAT_VERSION, **asdict(finding)})}\n".encode())


def findings_file(run_folder: Path) -> LogFile:
    """A run's findings.jsonl, for `append_finding`."""
    return LogFile(run_folder / _FILE_NAME, WriteGuard())


def read_findings(run_folder: Path) -> list[Finding]:
    """A run's findings in order; none if it has no such file. A damaged line is skipped, with a warning."""
    path = run_folder / _FILE_NAME
    findings, adapter = [], TypeAdapter(Finding)
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else (), 1):
        try:
            findings.append(adapter.validate_json(line))
        except ValidationError:
            logger.warning("Line %d of %s is not a finding, and is skipped.", number, path)
    return findings
