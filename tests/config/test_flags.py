import argparse
import subprocess
import sys
from pathlib import Path

import pytest

from sparring.config.flags import add_game_flags, add_run_flags, flag_names, flag_overrides
from sparring.config.load import load_settings
from sparring.errors import ConfigError

MLAGENTS_SWITCHES = (
    "--load --resume --deterministic --force --train --inference --debug --torch --tensorflow --no-graphics "
    "--no-graphics-monitor"
)
MLAGENTS_VALUES = (
    "--env --run-id --initialize-from --seed --base-port --num-envs --num-areas --env-args --results-dir "
    "--max-lifetime-restarts --restarts-rate-limit-n --restarts-rate-limit-period-s --timeout-wait --width "
    "--height --quality-level --time-scale --target-frame-rate --capture-frame-rate --torch-device"
)


def parse(line, add=add_run_flags):
    parser = argparse.ArgumentParser()
    add(parser)
    return parser.parse_args(line.split())


def typed(line):
    return flag_overrides(parse(line))


def test_only_typed_flags_become_overrides():
    assert typed("") == {}
    assert typed("--run=x --debug --seed -1") == {
        "checkpoint_settings": {"run_id": "x"},
        "env_settings": {"seed": "-1"},
        "debug": True,
    }


def test_every_prefix_that_is_unambiguous_among_mlagents_flags_works():
    flags = [*MLAGENTS_SWITCHES.split(), *MLAGENTS_VALUES.split()]
    parser = argparse.ArgumentParser()
    add_run_flags(parser)
    for flag in flags:
        value = ["7"] if flag in MLAGENTS_VALUES.split() else []
        whole = parser.parse_args([flag, *value])
        assert whole != parser.parse_args([])
        for prefix in (flag[:end] for end in range(3, len(flag))):
            if sum(other.startswith(prefix) for other in [*flags, "--help"]) == 1:
                assert parser.parse_args([prefix, *value]) == whole


def test_every_flag_reaches_its_setting():
    for path, flag in flag_names().items():
        if flag in (
            "--deterministic",
            "--max-steps",
            "--target-reward",
            "--plateau-steps",
            "--against",
        ):  # Each behavior has these.
            continue
        switches = [*MLAGENTS_SWITCHES.split(), "--auto-resume", "--autograd"]
        words = {"--float-image-order": "hwc", "--preset": "tuned", "--ray": "auto"}
        value = "" if flag in switches else words.get(flag, "7")
        setting = load_settings(None, typed(f"--env Game {flag} {value}")).model_dump()
        for key in path:
            setting = setting[key]
        assert setting in ([True] if not value else [7, "7", ["7"], *words.values()]), flag


def test_env_args_takes_everything_after_it():
    namespace = parse("--force run.yaml --env-args --resume -x 3")

    assert namespace.config == Path("run.yaml")
    assert flag_overrides(namespace) == {
        "env_settings": {"env_args": ["--resume", "-x", "3"]},
        "checkpoint_settings": {"force": True},
    }


def test_game_flags_work_without_the_run_flags():
    assert flag_overrides(parse("--env builtin:Basic --no-graphics", add_game_flags)) == {
        "env_settings": {"env_path": "builtin:Basic"},
        "engine_settings": {"no_graphics": True},
    }


def test_a_flag_beats_the_file_even_when_it_is_the_default_value(load):
    engine = load("engine_settings: {width: 10, height: 20}", typed("--width 84")).engine_settings

    assert (engine.width, engine.height, engine.quality_level) == (84, 20, 5)


def test_a_bad_value_names_its_flag_and_not_the_file(refusal):
    message = refusal("env_settings: {num_areas: 2}", typed("--num-areas 0"))

    assert message == "--num-areas: env_settings.num_areas: expected 1 or more, got 0."


def test_a_run_id_flag_cannot_leave_the_results_folder():
    with pytest.raises(ConfigError, match=r"^--run-id: .*inside results_dir"):
        load_settings(None, typed("--run-id ../x"))


@pytest.mark.parametrize("flag", ["--load", "--train", "--torch", "--tensorflow"])
def test_old_flags_warn_and_only_load_resumes(flag, caplog):
    settings = load_settings(None, typed(flag))

    assert [message.startswith(flag) for message in caplog.messages] == [True]
    assert settings.checkpoint_settings.resume == (flag == "--load")


@pytest.mark.parametrize(
    ("written", "flags", "resume", "initialize_from"),
    [
        ("initialize_from: a", "", False, "a"),
        ("initialize_from: a", "--resume", True, None),
        ("initialize_from: a", "--load", True, None),
        ("resume: true", "--initialize-from a", False, "a"),
        ("load_model: true", "--initialize-from a", False, "a"),
        ("resume: true, initialize_from: a", "", True, None),
        ("", "--resume --initialize-from a", True, None),
    ],
)
def test_resume_wins_unless_only_initialize_from_was_typed(load, written, flags, resume, initialize_from):
    start = load(f"checkpoint_settings: {{{written}}}", typed(flags)).checkpoint_settings

    assert (start.resume, start.initialize_from) == (resume, initialize_from)


def test_deterministic_reaches_listed_and_unlisted_behaviors(load):
    written = "{default_settings: {}, behaviors: {A: {network_settings: {deterministic: false}}}}"
    settings = load(written, typed("--deterministic"))

    assert settings.for_behavior("A").network_settings.deterministic
    assert settings.for_behavior("B").network_settings.deterministic


def test_flags_import_nothing_slow():
    code = "import sys, sparring.config.flags; print({'numpy', 'pydantic', 'yaml'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
