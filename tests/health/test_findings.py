import json

from sparring.health.findings import Finding, read_findings
from sparring.metrics.logfiles import LogFile, WriteGuard

FIRST = Finding("no-reward", "fault", "Nothing is earned.", "In 9 steps.", "Pay.", "Bällchen\n<b>", 12)
SECOND = Finding("lesson-stuck", "note", "a", "b", "c")


def append(folder, finding):
    LogFile(folder / "findings.jsonl", WriteGuard()).append(finding.json_line())


def test_findings_come_back_in_order_past_a_line_that_was_cut_short(tmp_path, caplog):
    assert read_findings(tmp_path) == []
    append(tmp_path, FIRST)
    with (tmp_path / "findings.jsonl").open("ab") as file:
        file.write(b'{"version": 1, "co')
    append(tmp_path, SECOND)

    assert read_findings(tmp_path) == [FIRST, SECOND]
    assert "Line 2" in caplog.text


def test_the_stored_keys_are_those_of_version_1(tmp_path):
    append(tmp_path, SECOND)

    stored = json.loads((tmp_path / "findings.jsonl").read_text())

    texts = {"code": "lesson-stuck", "severity": "note", "summary": "a", "evidence": "b", "fix": "c"}
    assert stored == {"version": 1, "behavior": None, "step": 0, **texts}
