"""The bookkeeping of `benchmarks/suite`, with runs that take no time."""

import sys

import pytest

from benchmarks.suite import __main__ as suite
from benchmarks.suite.runs import Figures, RunFailed


def test_only_unfinished_runs_are_repeated_and_the_table_has_their_median(tmp_path, monkeypatch, capsys):
    scores, asked = {1: 500.0, 2: 100.0}, []

    def measure(run, results):
        asked.append(run.seed)
        if run.seed not in scores:
            raise RunFailed("It crashed.")
        return Figures(scores[run.seed], ms=2.0, ms_after_start=1.0, megabytes=400.0)

    monkeypatch.setattr(suite, "measure", measure)
    flags = ["--variants", "auto", "sb3-sac", "--seeds", "3", "1", "2", "--results", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["suite", "CartPole", *flags])

    with pytest.raises(SystemExit, match="1 of the 3 runs"):
        suite.main()
    scores[3] = 495.0
    suite.main()

    assert asked == [3, 1, 2, 3]
    last_row = capsys.readouterr().out.splitlines()[-1]
    assert last_row == "| CartPole | 15,000 | 490 | **495** (495; 500; 100) |  | 1.00 (2.00) | 400 |"
