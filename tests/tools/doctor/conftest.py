import json
from typing import NamedTuple

import pytest
import yaml

from sparring.cli.main import main


class Visit(NamedTuple):
    status: int
    result: dict

    def codes(self, severity):
        return {each["code"] for each in self.result["findings"] if each["severity"] == severity}

    def finding(self, code):
        return next(each for each in self.result["findings"] if each["code"] == code)


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Run `sparring doctor --json` in a fresh working directory."""
    monkeypatch.chdir(tmp_path)

    def run(env, *flags, config=None, seed=1):
        arguments = ["--json", "--seed", str(seed), *(["--env", env] if env else []), *flags]
        if config is not None:
            (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
            arguments.insert(0, "mine.yaml")
        capsys.readouterr()
        status = main(["doctor", *arguments])
        return Visit(status, json.loads(capsys.readouterr().out))

    return run
