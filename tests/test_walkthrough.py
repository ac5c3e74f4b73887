"""The commands of the guides, as they stand there. The fake player is the walkthrough's game."""

import json
import re
import shlex
import shutil
from pathlib import Path

from sparring.cli.main import main
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player

DOCS = Path(__file__).parents[1] / "docs"


def blocks(language, page="walkthrough.md"):
    """The lines of the page's code blocks in that language."""
    found = re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    return "".join(found).splitlines()


def run(line):
    program, *arguments = shlex.split(line)
    if program == "cp":  # which Windows has only in PowerShell
        shutil.copy(*arguments)
        return 0
    assert program == "sparring"
    repeatable = ["--seed=1", f"--base-port={free_ports()}"] if "--env" in arguments else []
    return main([*arguments, *repeatable])


def without_figures(text):
    """Also without whether the best model is the last, which is as much a matter of luck."""
    return re.sub(r"[-+]?\d[\d,.]*", "N", re.sub(r" It is also the last.*", "", text)).replace("\\", "/")


def test_the_pages_commands_ship_a_model_that_has_learned(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("Assets").mkdir()
    write_player("Builds", "--scene=choose", "--agents=96", "--report=score.json", name="Game")

    output, scores = "", {}
    for line in blocks("sh"):
        assert run(line) == 0, line
        output += "".join(capsys.readouterr())
        episodes = json.loads(Path("score.json").read_text(encoding="utf-8"))["episodes"]
        scores[line.split()[1]] = sum(earned for *_, earned in episodes) / len(episodes)

    # By the game's own count, which the trainer has no hand in.
    assert scores["doctor"] < 0.5 and scores["eval"] > 0.85
    assert "WARNING" not in output
    assert "Choose" in Path("report.html").read_text(encoding="utf-8")
    assert set(map(without_figures, blocks("text"))) <= set(without_figures(output).splitlines())


def test_the_guide_to_opponents_ships_three_small_files_with_their_gaps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    for line in blocks("sh", "opponents.md"):
        assert run(line) == 0, line

    output = capsys.readouterr().out
    ratings = json.loads(Path("results/sumo/tournament.json").read_bytes())["ratings"]
    assert len(ratings) >= 5 and Path(next(iter(ratings))) == Path("results/sumo")
    assert all(Path(f"opponents/{name}.onnx").stat().st_size <= 10_000 for name in ("easy", "medium", "hard"))
    assert abs(float(re.findall(r"Share of the points ([\d.]+)", output)[-1]) - 0.75) < 0.07
