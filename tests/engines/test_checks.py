from dataclasses import replace

import numpy as np
import pytest

from sparring.engines.checks import Checked
from sparring.engines.pool import pool_of
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Report, Stat
from tests.engines.own_games import SPEC, Echo


def with_columns(**columns):
    return lambda report: Report({"Echo": replace(report.steps["Echo"], **columns)})


def test_a_report_is_copied_in_the_trainers_types():
    env = Checked("Echo", Echo(change=with_columns(reward=[True])))

    first = env.reset().steps["Echo"]
    env.step({"Echo": Actions(np.zeros((1, 0)), np.array([[2]]))})

    columns = first.observations[0], first.reward, first.ending, first.agent
    assert [column.dtype for column in columns] == [np.float32, np.float32, np.int8, np.int64]
    assert first.observations[0].tolist() == [[0, 0, 0, 0]] and first.masks.tolist() == [[True] * 3]


def test_none_stands_for_no_masks_or_stats_and_true_for_a_restart():
    def loosely(report):
        return replace(with_columns(masks=None)(report), stats=None, restarted=True)

    report = Checked("Echo", Echo(change=loosely)).reset()

    assert (report.steps["Echo"].masks.tolist(), report.stats, report.restarted) == ([[True] * 3], [], (0,))


def test_a_behavior_with_no_rows_is_left_out():
    env = Checked("Echo", Echo(change=lambda report: Report({"Echo": report.steps["Echo"].take([])})))

    assert env.reset().steps == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: None, r"reset returned None. Return Report"),
        (lambda report: Report(report.steps["Echo"]), r"Return Report\(\{behavior name: Steps\}\)"),
        (lambda report: Report({"Ecco": report.steps["Echo"]}), r"behavior 'Ecco'.*Did you mean 'Echo'"),
        (lambda report: Report({"Echo": [1]}), r"for the behavior 'Echo'. Give a Steps"),
        (with_columns(observations=np.zeros((1, 4))), r"a list with an array for each of its 1 sensors"),
        (with_columns(observations=[np.zeros(4)]), r"shape \[4\].*sensor 'seen'.*shape \[1, 4\]"),
        (with_columns(observations=[[[1, 2], [3]]]), r"sensor 'seen'"),
        (with_columns(reward=np.zeros(2)), r"reward of 'Echo'.*shape \[1\] \(float32\)"),
        (with_columns(reward=[None]), r"reward of 'Echo'"),
        (with_columns(agent=np.array([0.5])), r"agent of 'Echo'.*int64"),
        (with_columns(ending=np.array([3])), r"\[3\] as the ending.*TERMINATED"),
        (with_columns(ending=np.array([-1])), r"\[-1\] as the ending"),
        (with_columns(masks=np.ones((1, 2), bool)), r"masks of 'Echo'.*shape \[1, 3\]"),
        (lambda report: replace(report, stats=[("a", 1)]), r"among its stats"),
        (lambda report: replace(report, stats=[Stat("a", "one")]), r"among its stats"),
        (lambda report: replace(report, stats={"a": 1}), r"among its stats"),
        (
            lambda report: replace(report, stats=[Stat("a", 1, behavior="Ecco")]),
            r"'Ecco'. Name one of \['Echo",
        ),
        (lambda report: Report({"Echo": report.steps["Echo"].take([0, 0])}), r"2 deciding rows for agent 7"),
        (lambda report: 1 / 0, r"Echo failed in reset: ZeroDivisionError.*test_checks.py, line"),
    ],
)
def test_a_wrong_report_is_explained(change, message):
    with pytest.raises(SparringError, match=message):
        Checked("Echo", Echo(change=change)).reset()


def test_floats_are_refused_as_the_bytes_of_a_picture():
    game = Echo(change=with_columns(observations=[np.full((1, 1, 2, 2), 0.5)]))
    game.behaviors = {"Echo": replace(SPEC, sensors=(Sensor("camera", (1, 2, 2), "uint8"),))}

    with pytest.raises(SparringError, match=r"float64.*sensor 'camera'.*uint8"):
        Checked("Echo", game).reset()


@pytest.mark.parametrize(
    ("behaviors", "message"),
    [
        (None, r"behaviors are None"),
        ({"Echo": (4, 3)}, r"Give a BehaviorSpec"),
        ({"Echo": BehaviorSpec(SPEC.sensors[0], 1)}, r"tuple of one or more Sensors"),
        ({"Echo": BehaviorSpec((Sensor("seen", 4),), 1)}, r"shape is a tuple"),
        ({"Echo": BehaviorSpec((Sensor("seen", (4,), "uint8"),), 1)}, r"dtype 'float32'"),
        ({"Echo": BehaviorSpec(SPEC.sensors)}, r"continuous=0 and branches=\(\)"),
        ({"Echo": BehaviorSpec(SPEC.sensors, branches=3)}, r"branches=3"),
    ],
)
def test_a_behavior_that_cannot_be_trained_is_explained(behaviors, message):
    game = Echo()
    game.behaviors = behaviors

    with pytest.raises(SparringError, match=message):
        Checked("Echo", game).reset()


def test_a_spec_may_be_written_with_lists_and_numpys_integers():
    game = Echo()
    game.behaviors = {"Echo": BehaviorSpec([Sensor("seen", [np.int64(4)])], np.int64(0), [np.int64(3)])}

    assert repr(Checked("Echo", game).behaviors["Echo"]) == repr(SPEC)


def test_what_is_no_env_is_refused():
    with pytest.raises(SparringError, match=r"gave None as the game.*sparring.extend.Env"):
        Checked("Mine", None)


def test_ids_that_would_collide_in_a_pool_are_refused():
    copies = {number: Checked("Echo", Echo(change=with_columns(agent=[-1]))) for number in range(2)}

    with pytest.raises(SparringError, match="cannot be told apart"):
        pool_of("Echo", 2, copies).reset()
