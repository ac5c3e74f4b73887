from pathlib import Path

import pytest

import sparring
from sparring.checkpoints.archive import Archive
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.folder import sole_use
from sparring.config.settings import CheckpointSettings

RUN = "configuration.yaml", "run_logs/timers.json", "Basic/checkpoint.pt", "best/Basic/checkpoint.pt"
CONTENTS = {
    "runs": [f"seed1/{name}" for name in RUN],
    "runs, after a failed start": ["run_logs/Player-0.log", *(f"seed1/{name}" for name in RUN)],
    "a sweep": ["sweep.json", "run_logs/x", *(f"trials/0-0/{name}" for name in RUN)],
    "unrelated files": ["notes.txt", "configuration.yaml", "weights/model.pt"],
}


def write(folder, names):
    for name in names:
        (path := Path("results", folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)


def files():
    return {path: path.read_bytes() for path in Path("results").rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("flag", ["--auto-resume", "--resume"])
@pytest.mark.parametrize("kind", CONTENTS)
def test_a_folder_that_is_no_run_is_neither_moved_nor_trained_in(train, kind, flag):
    write("nest", CONTENTS[kind])
    before = files()

    assert train("--run-id", "nest", flag) == 2 and files() == before


def test_auto_resume_does_not_overwrite_a_model_whose_checkpoints_are_gone(train):
    write("ppo", [*RUN[:2], "Basic.onnx"])
    before = files()

    assert train("--auto-resume") == 2 and files() == before


def test_auto_resume_begins_a_run_that_was_never_saved_again_in_place(train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Archive, "save", lambda *_, **__: None)
        train("--auto-resume")
    assert not list(Path("results/ppo").glob("*/*.pt"))

    assert train("--auto-resume") == 0

    assert [path.name for path in Path("results").glob("[!.]*")] == ["ppo"]
    assert read_checkpoint(Path("results/ppo/Basic/checkpoint.pt")).step == 201


@pytest.mark.parametrize(("live", "forced"), [("nest/trials/0-0", "nest"), ("nest", "nest/trials")])
def test_force_moves_nothing_that_a_trainer_is_using(train, capsys, live, forced):
    write("nest", CONTENTS["a sweep"])
    before = files()

    with sole_use(CheckpointSettings(run_id=live)):
        assert train("--run-id", forced, "--force") == 2

    assert files() == before and f"{Path('results', live)}. Stop it" in capsys.readouterr().err
    assert train("--run-id", forced, "--force", max_steps=1) == 0


@pytest.mark.parametrize("flag", ["--force", "--auto-resume"])
@pytest.mark.parametrize("part", ["best", "Basic", "run_logs", "best/Basic"])
def test_no_run_trains_in_a_part_of_another(train, capsys, part, flag):
    write("run", RUN)
    before = files()

    assert train("--run-id", f"run/{part}", flag) == 2
    assert files() == before and "is a part of the run" in capsys.readouterr().err


def test_a_run_may_lie_beside_the_files_of_another(train):
    assert train(max_steps=1) == train("--run-id", "ppo/seed1", max_steps=1) == train("--auto-resume") == 0


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--auto-resume"], ["--initialize-from", "y" * 300]])
def test_a_run_id_that_no_file_system_takes_is_an_error(train, capsys, flags):
    assert train("--run-id", "x" * 300, *flags) == 1 and "for results" in capsys.readouterr().err


def test_the_arguments_of_train_beat_the_settings(train):
    train(max_steps=50)
    settings = {"default_settings": {"max_steps": 1}, "checkpoint_settings": {"resume": True}}

    with pytest.raises(sparring.SparringError, match="already holds a run"):
        sparring.train("builtin:Basic", settings, resume=False)
    assert sparring.train("builtin:Basic", settings, force=True).steps == {"Basic": 2}
