"""What a behavior's files are called."""

import hashlib
import re
from pathlib import Path

from sparring.files import entries

# What Windows forbids anywhere in a name or at its end, plus the escape character and a leading dot.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|[. ]\Z|\A\.')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|run_logs|(metrics|findings)\.jsonl|configuration\.yaml", re.I
)
_SPARE = re.compile(r".*\.newer\d+", re.I)  # Its model would pass for one that waits to replace another's.
_TAKEN = re.compile(r"best|.*\.(onnx|partial|rest|newer\d+\.yaml)", re.I)  # by the run, or by another's model
_MOST_BYTES = 220  # of the 255 in a name; the rest is for a step and suffixes
_SHORTENED_BYTES = 48


def file_name(text: str) -> str:
    """`text` as one path component that is valid everywhere: percent-escaped, and shortened if need be."""
    name = _escaped(text)
    if len(encoded := name.encode()) > _MOST_BYTES:
        start = encoded[:_SHORTENED_BYTES].decode(errors="ignore")
        return f"{start}%~{hashlib.sha256(encoded).hexdigest()[:12]}"
    return _with_last_dot_escaped(name) if _SPARE.fullmatch(name) else name


def behavior_names(run: Path, behavior: str) -> tuple[str, str]:
    """The name of a behavior's folder in `run`, and the stem of its models and numbered checkpoints."""
    plain, stem = _escaped(behavior), file_name(behavior)
    folder = _with_last_dot_escaped(stem) if "." in stem else _with_first_escaped(stem)
    names = folder if _TAKEN.fullmatch(stem) else stem, stem
    # Version 0.1.0 and ML-Agents used such names as they are.
    if names != (plain, plain) and any(name.endswith(".pt") for name in entries(run / plain)):
        return plain, plain
    return names


def _escaped(text: str) -> str:
    name = _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", text)
    return _with_first_escaped(name) if _RESERVED.fullmatch(name) else name or "%"


def _with_first_escaped(name: str) -> str:
    return f"%{ord(name[0]):02X}{name[1:]}"


def _with_last_dot_escaped(name: str) -> str:
    return "%2E".join(name.rsplit(".", 1))
