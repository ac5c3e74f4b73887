"""Collapse and a runaway critic, on made-up series. The monitor is told of them as it is in training."""

import numpy as np
import pytest

from sparring.config.load import load_settings
from sparring.engines.base import Advice
from sparring.experience.roster import Episodes
from sparring.health.findings import read_findings
from sparring.health.monitor import Monitor
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Report, Steps

SPEC = BehaviorSpec((Sensor("seen", (1,)),), branches=(3,))
KL, ENTROPY, VALUE = "Policy/Approx KL", "Policy/Entropy", "Policy/Extrinsic Value Estimate"
HEALTHY = {KL: 0.01, ENTROPY: 0.5, VALUE: 0.9}
EPISODES, LENGTH = 50, 10  # between two checks


def records(reward, ending, group):
    count = len(reward)
    columns = np.float32(reward), np.full(count, ending, np.int8), np.ones((count, 3), bool)
    steps = Steps.solo(np.arange(count), [np.zeros((count, 1), np.float32)], *columns)
    steps.group[:] = group
    return steps


class MonitoredRun:
    """One behavior that has been resumed, so that no check compares it with an untrained policy."""

    def __init__(self, folder, behavior, step_reward=0.0, group=0):
        settings = load_settings({"default_settings": {"max_steps": 50_000, **behavior}})
        self._folder, self._group, self._step = folder, group, 1
        self.monitor = Monitor(
            settings, Advice(), Reporter(folder, Timers(), live=False), lambda behaviors: []
        )
        self.monitor.add_behavior("A", SPEC, settings.for_behavior("A"), step=1, untrained=False, workers=0)
        self.monitor.add_report(Report({"A": records([step_reward] * 4, DECIDING, group)}))
        self._rng = np.random.default_rng(0)

    def play(self, checks, success, metrics=HEALTHY, prize=1.0, ending=TERMINATED):
        for _ in range(checks):
            returns = prize * (self._rng.random(EPISODES) < success)
            rows, steps = np.arange(EPISODES), records(returns, ending, self._group)
            ended = Episodes(returns, np.zeros(EPISODES), np.full(EPISODES, LENGTH), rows, steps, rows)
            self.monitor.add_episodes("A", ended, None, {})
            for update in (metrics, {tag: value for tag, value in metrics.items() if tag != KL}):
                self._step += EPISODES * LENGTH // 2
                self.monitor.advance("A", self._step, dict(update), training=True)
        return self

    @property
    def named(self):
        return {each.code for each in read_findings(self._folder)} & {"policy-collapse", "runaway-critic"}


@pytest.fixture
def monitored(tmp_path):
    return lambda step_reward=0.0, group=0, **behavior: MonitoredRun(tmp_path, behavior, step_reward, group)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
@pytest.mark.parametrize("signs", [{KL: 7, ENTROPY: 0}, {KL: 7}, {ENTROPY: 0}], ids=str)
def test_a_fall_from_1_to_079_beside_a_wild_update_or_no_entropy_is_a_collapse(monitored, trainer, signs):
    run = monitored(trainer_type=trainer).play(20, 1.0).play(10, 0.79, HEALTHY | signs)

    assert run.named == {"policy-collapse"}


def test_sac_which_has_no_kl_collapses_when_most_of_its_gain_stays_lost(monitored):
    soft = {ENTROPY: 0.2}
    run = monitored(trainer_type="sac").play(2, 0.1, soft).play(10, 1.0, soft).play(4, 0.2, soft)

    assert run.named == set()
    assert run.play(4, 0.2, soft).named == {"policy-collapse"}


def test_a_dip_with_no_sign_and_signs_with_no_dip_are_no_collapse(monitored):
    run = monitored().play(2, 0.1).play(20, 1.0).play(10, 0.79).play(20, 1.0)

    assert run.play(20, 1.0, HEALTHY | {KL: 7, ENTROPY: 0}).named == set()


def test_the_luckiest_episodes_of_a_settled_policy_are_no_peak(monitored):
    assert monitored().play(300, 0.88, HEALTHY | {ENTROPY: 0}).named == set()


def test_a_harder_lesson_is_no_collapse(monitored):
    run = monitored().play(20, 1.0)
    run.monitor.start_lesson()

    assert run.play(20, 0.3, HEALTHY | {ENTROPY: 0}).named == set()


def test_trading_a_score_for_a_future_beyond_the_time_limit_is_no_collapse(monitored):
    run = monitored().play(10, 1.0).play(10, 1.0, HEALTHY | {ENTROPY: 0}, prize=0.4, ending=TRUNCATED)

    assert run.named == set()


def soft(value, alpha):
    return {"Policy/Extrinsic Value": value, ENTROPY: 1.0, "Policy/Discrete Entropy Coeff": alpha}


@pytest.mark.parametrize(
    ("behavior", "metrics", "runaway"),
    [
        ({}, {VALUE: 3.8}, True),
        ({}, {VALUE: -3.8}, True),
        ({}, {VALUE: 1.3}, False),
        ({"step_reward": -0.01}, {VALUE: 3.8}, True),
        ({"trainer_type": "poca"}, {VALUE: 3.8}, True),
        ({"trainer_type": "poca", "group": 1}, {VALUE: 3.8}, False),  # Four members' rewards add up.
        ({"reward_signals": {"extrinsic": {"strength": 4}}}, {VALUE: 3.8}, False),
        ({"reward_signals": {"extrinsic": {"strength": 0.1}}}, {VALUE: 0.9}, True),
        ({"reward_signals": {"extrinsic": {"gamma": 1}}}, {VALUE: 3.8}, True),
        ({"reward_signals": {"extrinsic": {}, "rnd": {}}}, {VALUE: 1, "Policy/Rnd Value Estimate": 9}, False),
        ({"trainer_type": "sac"}, soft(3.8, alpha=1e-4), True),
        ({"trainer_type": "sac"}, soft(3.8, alpha=0.1), False),
        ({"trainer_type": "sac"}, soft(5000, alpha=9000), True),
    ],
    ids=str,
)
def test_an_estimate_is_judged_by_what_returns_of_at_most_1_allow(monitored, behavior, metrics, runaway):
    assert monitored(**behavior).play(10, 0.8, metrics).named == ({"runaway-critic"} if runaway else set())


@pytest.mark.parametrize(("gamma", "runaway"), [(0.99, False), (0.5, True)])
def test_beyond_a_time_limit_an_estimate_may_go_as_far_as_gamma_allows(monitored, gamma, runaway):
    run = monitored(reward_signals={"extrinsic": {"gamma": gamma}}).play(
        10, 0.8, {VALUE: 9}, ending=TRUNCATED
    )

    assert bool(run.named) == runaway


def test_a_critic_on_its_way_back_from_an_easier_game_is_left_alone(monitored):
    run = monitored()
    for look in range(30):
        run.play(1, 0.8, {VALUE: 10 * 0.9**look})

    assert run.named == set()
