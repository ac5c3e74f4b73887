"""What a check has found, and findings.jsonl, where a run keeps it: one JSON object a line."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

logger = logging.getLogger(__name__)

_JSON_VERSION = 1
FINDINGS_FILE = "findings.jsonl"

Severity = Literal["fault", "note"]


@dataclass(frozen=True)
class Finding:
    """A problem that a check has found. A fault is likely to stop learning; anything else is a note."""

    code: str  # short and stable, for scripts
    severity: Severity
    summary: str
    evidence: str
    fix: str
    behavior: str | None = None  # None if it is about the whole game
    step: int = 0  # the behavior's, when it was found in training

    def describe(self) -> str:
        """Its three texts as one."""
        return f"{self.summary} {self.evidence} {self.fix}"

    def json_line(self) -> bytes:
        """Encode it as a line of findings.jsonl."""
        return f"{json.dumps({'version': _JSON_VERSION, **asdict(self)})}\n".encode()


def read_findings(run_folder: Path) -> list[Finding]:
    """A run's findings in order; none if it has no such file. A damaged line is skipped, with a warning."""
    path = run_folder / FINDINGS_FILE
    findings, adapter = [], TypeAdapter(Finding)
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else (), 1):
        try:
            findings.append(adapter.validate_json(line))
        except ValidationError:
            logger.warning("Line %d of %s is not a finding, and is skipped.", number, path)
    return findings
