import subprocess
import sys

import pytest
import yaml

from sparring.cli.commands import build_parser
from sparring.cli.main import main, mlagents_learn


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sparring", "train", "--help"]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--run-id" in done.stdout and "argparse" in imported
    assert not imported & {"torch", "numpy", "pydantic", "grpc"}


def test_check_prints_only_the_resolved_settings(tmp_path, capsys):
    (config := tmp_path / "c.yaml").write_text("behaviors: {Bäll: {max_steps: 5e5}}", encoding="utf-8")

    assert main(["check", str(config), "--time-scale", "3"]) == 0

    resolved = yaml.safe_load(capsys.readouterr().out)
    assert (resolved["behaviors"]["Bäll"]["max_steps"], resolved["engine_settings"]["time_scale"]) == (
        500_000,
        3,
    )


@pytest.mark.parametrize("command", ["check", "train"])
def test_a_typo_names_file_line_key_and_the_likely_key_and_exits_2(tmp_path, capsys, command):
    (config := tmp_path / "c.yaml").write_text("behaviors:\n  Ball:\n    max_step: 9\n", encoding="utf-8")

    assert main([command, str(config)]) == 2

    output, error = capsys.readouterr()
    assert not output and f"{config}:3: behaviors.Ball.max_step" in error and "'max_steps'" in error


def test_mlagents_learn_trains_with_abbreviated_flags(tmp_path):
    (config := tmp_path / "c.yaml").write_text("behaviors: {Basic: {max_steps: 10}}", encoding="utf-8")

    assert mlagents_learn([str(config), "--env=builtin:Basic", "--run=x", f"--results={tmp_path}"]) == 0
    assert (tmp_path / "x" / "Basic.onnx").exists()


def test_a_behavior_missing_from_the_config_is_named(tmp_path, capsys):
    (config := tmp_path / "c.yaml").write_text("behaviors: {basic: {}}", encoding="utf-8")

    assert main(["train", str(config), "--env=builtin:Basic", f"--results-dir={tmp_path}"]) == 2
    assert "The game has a behavior 'Basic', but the configuration lists 'basic'" in capsys.readouterr().err


def test_every_command_and_argument_has_help_for_the_reference():
    (commands,) = (action.choices for action in build_parser()._actions if action.choices)

    for name, command in commands.items():
        assert command.description.endswith(".") and command.format_help()
        assert [action.dest for action in command._actions if not action.help] == [], name
