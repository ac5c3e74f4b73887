import argparse
from pathlib import Path

import pytest

from sparring.config.flags import add_run_flags, flag_overrides

SWITCHES = "resume", "force", "inference"


def typed(line):
    parser = argparse.ArgumentParser()
    add_run_flags(parser)
    return flag_overrides(parser.parse_args(line.split()))


@pytest.fixture
def saved(load):
    """The default run has a checkpoint."""
    Path("results/ppo/A").mkdir(parents=True)
    Path("results/ppo/A/checkpoint.pt").touch()


@pytest.mark.parametrize(
    ("written", "flags", "on"),
    [
        ("resume: true", "--force", "force"),
        ("load_model: true", "--force", "force"),
        ("auto_resume: true", "--force", "force"),
        ("resume: true, inference: true", "--force", "force"),
        ("inference: true, initialize_from: a", "--force", "force inference"),
        ("force: true", "--resume", "resume"),
        ("force: true", "--inference", "inference"),
        ("inference: true", "--train", ""),
        ("auto_resume: true", "--initialize-from a", "resume"),  # No conflict: that is for the first start.
        ("resume: true, force: true", "--auto-resume --run-id new", ""),
        ("auto_resume: true, force: true", "--run-id new", ""),
        ("", "--force --resume", "resume force"),
    ],
)
def test_a_typed_flag_beats_the_keys_that_say_how_else_to_start(load, saved, written, flags, on):
    start = load(f"checkpoint_settings: {{{written}}}", typed(flags)).checkpoint_settings

    assert [key for key in SWITCHES if getattr(start, key)] == on.split()


def test_the_beaten_key_is_named_with_its_line(load, caplog):
    load("checkpoint_settings:\n  resume: true", typed("--force"))

    assert caplog.messages == ["run.yaml:2: checkpoint_settings.resume: ignored, since --force was given."]


@pytest.mark.parametrize("key", ["load_model", "auto_resume"])
def test_resume_given_as_false_beats_its_other_names(load, saved, key):
    settings = load(f"checkpoint_settings: {{{key}: true}}", {"checkpoint_settings": {"resume": False}})

    assert not settings.checkpoint_settings.resume


def test_initialize_from_beats_each_init_path_that_would_take_its_place(load, saved):
    Path("results/ppo/Bare").mkdir()
    Path("results/ppo/Frozen").mkdir()
    written = r"""
        behaviors:
          A: {init_path: results\old\A\checkpoint.pt}
          Bare: {init_path: Bare-9.pt}
          Frozen: {init_path: old/f.pt, frozen: true}
          New: {init_path: old/n.pt}
    """

    behaviors = load(written, typed("--initialize-from ppo")).behaviors

    assert [each.init_path for each in behaviors.values()] == [None, "Bare-9.pt", "old/f.pt", "old/n.pt"]


def test_the_monitor_flag_beats_no_graphics(load):
    engine = load("engine_settings: {no_graphics: true}", typed("--no-graphics-monitor")).engine_settings

    assert engine.no_graphics_monitor and not engine.no_graphics


def test_another_kind_of_game_beats_the_keys_of_the_files_own(load):
    game = load("env_settings: {env_path: Game, env_args: [-x]}", typed("--env builtin:Basic")).env_settings

    assert (game.env_path, game.env_args) == ("builtin:Basic", None)
