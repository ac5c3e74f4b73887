import json
import shutil
import sys

import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.metrics.summary import GROUP_REWARD, REWARD
from sparring.tools.report.analysis import find_differences, findings_of, form_cohorts, outcome_of
from sparring.tools.report.page import render, spread_of
from sparring.tools.report.runs import read_runs
from tests.broken_games import Fetch
from tests.reference_data import reference
from tests.tiny_games import Patience, quick_settings
from tests.tools.logged_runs import log_run, log_session


def read(folder):
    (run,) = read_runs([folder])
    return run


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    results = tmp_path_factory.mktemp("runs")
    for steps in (1000, 2000):
        settings = quick_settings(steps, summary_freq=200)
        run = sparring.train(
            Patience, settings, results_dir=results, seed=0, resume=steps > 1000, verbose=False
        )
    return run.folder


def test_a_resumed_runs_curve_is_that_of_its_metrics_with_or_without_event_files(resumed, tmp_path):
    rows = [json.loads(line) for line in (resumed / "metrics.jsonl").read_bytes().splitlines()]
    bare = shutil.copytree(resumed, tmp_path / "bare", ignore=shutil.ignore_patterns("events.*"))

    for run in map(read, (resumed, bare)):
        curve = run.behaviors["Patience"].curves[REWARD]
        assert curve.steps.tolist() == list(range(200, 2001, 200)) and (np.diff(curve.seconds) > 0).all()
        assert curve.values == pytest.approx([row["tags"][REWARD] for row in rows])
        assert (run.trainer, run.problems, outcome_of(run, "Patience").share_done) == ("Sparring", [], None)
        assert {"game", "acting", "learning"} <= run.timing.seconds.keys()


USER_MODULE = """
from tests.health import user_classes

class Mine(user_classes.Reinforce):
    pass
"""


def test_a_games_info_and_a_users_metrics_are_drawn_and_their_code_is_not_imported(tmp_path, monkeypatch):
    class Succeeding(Fetch):
        def _info(self):
            return {"is_success": self.place == self.prize}

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reported_algorithm.py").write_text(USER_MODULE)
    behavior = {"trainer_type": "reported_algorithm:Mine", "max_steps": 600, "summary_freq": 200}
    run = sparring.train(
        Succeeding,
        {"preset": "tuned", "default_settings": behavior},  # With a preset, the checkpoints are read too.
        results_dir=tmp_path,
        callbacks=[lambda summary: summary.record("Eval/Score", 1)],
        verbose=False,
    )
    del sys.modules["reported_algorithm"]

    shown, folded = render([read(run.folder)]).split("<details>")[:2]

    assert "Info/is_success" in shown and "Eval/Score" in folded and "Mine/Loss" in folded
    assert "reported_algorithm" not in sys.modules


def test_what_a_resume_does_again_is_replaced_and_the_pause_does_not_count(tmp_path):
    log_run(tmp_path, [1, 2, 3, 4], max_steps=10_000)
    log_session(tmp_path, [30, 40, 50], first_step=3000, began=2e9)

    run = read(tmp_path)

    _, seconds, values = run.behaviors["Ball"].curves[REWARD]
    assert (values.tolist(), seconds.tolist()) == ([1, 2, 30, 40, 50], [10, 20, 30, 40, 50])
    assert run.behaviors["Ball"].resumes == 1 and outcome_of(run, "Ball").share_done == 0.5


@pytest.mark.parametrize(
    ("name", "windows", "seconds"),
    [("3DBall-0.23.0", (108_000, 252_000), 167), ("3DBall-0.30.0", (96_000, 504_000), 92)],
)
def test_real_ml_agents_curves_have_the_figures_that_their_collection_states(name, windows, seconds):
    run = read(reference(f"unity/runs/{name}"))

    curve = run.behaviors["3DBall"].curves[REWARD]
    solved = np.argmax(curve.values >= 90)
    assert (curve.steps[solved], curve.steps[-1]) == windows
    assert curve.seconds[solved] == pytest.approx(seconds, abs=1)
    assert (run.trainer, run.problems, findings_of(run)) == (f"ML-Agents {name[7:]}", [], [])


@pytest.mark.parametrize(("name", "threaded"), [("RollerBall-0.27.0", False), ("3DBall-0.23.0", True)])
def test_ml_agents_nested_timers_become_stages_that_add_up_to_the_run(name, threaded):
    folder = reference(f"unity/runs/{name}")

    timing = read(folder).timing

    total = json.loads((folder / "run_logs" / "timers.json").read_bytes())["total"]
    assert sum(timing.seconds.values()) == pytest.approx(total, rel=0.005)
    assert timing.seconds["game"] > total / 2 > timing.seconds["acting"] > timing.seconds["other"]
    assert timing.threaded == threaded == ("learning" not in timing.seconds)


def test_damage_to_an_event_file_costs_only_the_records_that_it_touches(tmp_path):
    rewards, rng = np.arange(1.0, 41), np.random.default_rng(0)
    file = log_session(tmp_path, rewards)
    whole = file.read_bytes()

    for place in rng.integers(len(whole) - 100, size=30):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 : -3])
        run = read(tmp_path)

        steps, _, values = run.behaviors["Ball"].curves[REWARD]
        assert len(values) >= 38 and (steps == 1000 * values).all()
        assert "damaged or unfinished" in run.problems[0]


@pytest.mark.parametrize(
    "rubbish", [b"", b"\xff\x00[{", b"[1]", b'{"self": "x", "metadata": 3, "behaviors": 1}']
)
def test_a_run_whose_every_file_is_rubbish_still_gets_its_page(resumed, tmp_path, capsys, rubbish):
    broken = shutil.copytree(resumed, tmp_path / "broken")
    for file in [broken / "findings.jsonl", *filter(lambda path: path.is_file(), broken.rglob("*"))]:
        file.write_bytes(rubbish)

    assert main(["report", str(broken), str(resumed), f"--output={tmp_path / 'r.html'}"]) == 0
    assert "broken: It has written no summary" in capsys.readouterr().err
    assert "timers.json cannot be read" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_only_runs_that_differ_in_nothing_but_their_seed_are_grouped(tmp_path):
    for name, seed, rate in [("a-1", 1, 0.001), ("a-2", 2, "1e-3"), ("b/1", 1, 0.01)]:
        log_run(tmp_path / name, [1], seed=seed, hyperparameters={"learning_rate": rate, "beta": 0})
    log_run(tmp_path / "other", [1], behavior="Cube", max_steps=5)
    log_run(tmp_path / "a-1.replaced-20260101", [1])
    for name in ("x/unknown", "y/unknown"):
        log_session(tmp_path / name, [1])

    cohorts = form_cohorts(read_runs([tmp_path, tmp_path / "a-1"]))

    assert [cohort.name for cohort in cohorts] == ["a-1, 2", "1", "other", "x/unknown", "y/unknown"]
    assert find_differences(cohorts[:3]) == [
        (("behaviors", "Ball", "hyperparameters", "learning_rate"), ["0.001", "0.01", None])
    ]


def test_seeds_give_a_mean_and_a_range_and_one_that_has_ended_drops_out():
    x = np.array([1.0, 2, 3])

    spread = spread_of([(x, np.array([0.0, 2, 4])), (x[:2], np.array([2.0, 8]))], 10)

    assert np.array(spread).tolist() == [[1, 2, 3], [1, 5, 4], [0, 2, 4], [2, 8, 4]]


def test_a_long_run_stays_a_small_page_with_the_same_shape(tmp_path):
    x = np.arange(1e6)
    thinned = spread_of([(x, 3 * x)], 200)

    assert len(thinned.x) == 200 and thinned.mean == pytest.approx(3 * thinned.x)
    assert len(render([read(log_run(tmp_path, np.random.default_rng(0).random(4000)))])) < 20_000


@pytest.mark.parametrize(
    "rewards", [[5], [0, 0], [1e30, -1e30], [1, np.nan, np.inf], [np.nan], [1e-40, 2e-40]]
)
def test_odd_curves_are_drawn_without_a_number_that_is_none(tmp_path, rewards):
    page = render([read(log_run(tmp_path / "run", rewards))])

    assert ("<polyline" in page) == np.isfinite(rewards).any()
    assert "nan" not in page and "inf" not in page


RISE, NOISE = np.linspace(0, 10, 30), np.random.default_rng(0).normal(0, 0.3, 60)


@pytest.mark.parametrize(
    ("rewards", "others", "codes"),
    [
        (np.r_[RISE, RISE * 0 + 10] + NOISE, {}, []),
        (np.r_[RISE, RISE[::-1]] + NOISE, {}, ["collapse"]),
        (NOISE, {}, ["no-progress"]),
        (NOISE[:5], {}, []),
        (NOISE[:30], {GROUP_REWARD: RISE}, []),
        (NOISE[:30], {"Self-play/ELO": RISE}, []),
        (NOISE[:30], {"Environment/Lesson Number/size": RISE // 4}, []),
    ],
)
def test_the_reward_curve_is_judged_where_it_can_tell(tmp_path, rewards, others, codes):
    assert [finding.code for finding in findings_of(read(log_run(tmp_path, rewards, others=others)))] == codes


def test_bad_arguments_are_refused_and_nothing_is_written(tmp_path, capsys):
    run = log_run(tmp_path / "run", [1])
    for number in range(101):
        log_session(tmp_path / "many" / str(number), [])
    (tmp_path / "empty").mkdir()

    for path, output, message in [
        (tmp_path / "absent", "r.html", "does not exist"),
        (tmp_path / "empty", "r.html", "holds no run"),
        (tmp_path / "many", "r.html", "at most 100"),
        (run, "model.onnx", "end --output with .html"),
    ]:
        assert main(["report", str(path), f"--output={tmp_path / output}"]) == 2
        assert message in capsys.readouterr().err and not (tmp_path / output).exists()
