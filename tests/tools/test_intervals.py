import numpy as np
import pytest
from scipy import stats

from sparring.tools.intervals import Estimate, bounded_interval, difference, mean_interval, one_per_cluster
from sparring.tools.trials import Score

REPEATS = 1000
LEAST_COVERAGE = 0.93  # 95%, less three standard errors of that many repeats
# By name, a sampler and its true mean.
REWARDS = {
    "normal": (lambda rng, size: rng.normal(3, 2, size), 3),
    "win or lose": (lambda rng, size: 2.0 * (rng.random(size) < 0.7) - 1, 0.4),
    "rare failure": (
        lambda rng, size: np.where(rng.random(size) < 0.05, rng.uniform(0, 50, size), 100),
        96.25,
    ),
    "long tail": (lambda rng, size: rng.lognormal(0, 1, size), np.exp(0.5)),
}


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def estimate(samples):
    return Estimate(samples.mean(), mean_interval(samples))


@pytest.mark.parametrize(
    ("name", "episodes"), [("normal", 3), ("win or lose", 20), *((name, 100) for name in REWARDS)]
)
def test_the_interval_holds_the_true_mean_19_times_in_20(name, episodes):
    draw, truth = REWARDS[name]

    intervals = map(mean_interval, draw(np.random.default_rng(0), (REPEATS, episodes)))

    assert coverage(intervals, truth) >= LEAST_COVERAGE


def test_on_normal_rewards_it_is_hardly_wider_than_students():
    samples = np.random.default_rng(0).normal(size=100)

    students = stats.t.interval(0.95, 99, samples.mean(), stats.sem(samples))

    assert 1 <= np.ptp(mean_interval(samples)) / np.ptp(students) < 1.2


@pytest.mark.parametrize("wins", [0, 1, 13, 20])
def test_wins_and_losses_get_clopper_and_pearsons_interval(wins):
    exact = stats.binomtest(wins, 20).proportion_ci()

    assert bounded_interval(1.0 * (np.arange(20) < wins), 0, 1) == pytest.approx(
        (exact.low, exact.high), abs=1e-9
    )


def test_the_interval_of_a_difference_holds_the_true_difference():
    rng, (first, first_mean), (second, second_mean) = (
        np.random.default_rng(1),
        REWARDS["rare failure"],
        REWARDS["normal"],
    )

    gaps = [difference(estimate(first(rng, 100)), estimate(second(rng, 30))) for _ in range(REPEATS)]

    assert LEAST_COVERAGE <= coverage([gap.interval for gap in gaps], first_mean - second_mean) < 0.995


def test_two_models_that_rarely_fail_are_not_told_apart_because_one_was_lucky():
    def score(rewards):
        extremes = rewards.min(), rewards.max()
        return Score(rewards.mean(), 0, *extremes, 0, 1, len(rewards), mean_interval(rewards), extremes)

    flawless, four_failures, ten_failures = (score(100.0 * (np.arange(100) >= n)) for n in (0, 4, 10))

    # Fisher's exact test gives p = 0.12 and p = 0.002.
    assert not flawless.lead_over(four_failures).differs_from(0)
    assert flawless.lead_over(ten_failures).differs_from(0)


def test_groupmates_that_share_their_luck_count_once():
    rng = np.random.default_rng(2)
    clusters = np.repeat(np.arange(30), rng.integers(2, 8, 30))
    rewards = rng.normal(size=(REPEATS, 30))[:, clusters]

    assert coverage(map(mean_interval, rewards), 0) < 0.8
    assert coverage((mean_interval(one_per_cluster(each, clusters)) for each in rewards), 0) >= LEAST_COVERAGE


def test_one_episode_has_no_interval_and_equal_ones_have_no_width():
    assert mean_interval(np.ones(1)) is None and mean_interval(np.ones(5)) == (1, 1)
    assert not difference(estimate(np.ones(1)), estimate(np.zeros(5))).differs_from(0)
