import numpy as np
import pytest
from scipy import stats

from sparring.tools.estimates import Estimate, difference, mean_interval, one_per_cluster, share_of_points
from sparring.tools.scores import Score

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
    low, high = share_of_points(wins, 0, 20 - wins).interval

    # At each bound, a record at least this far off has a chance of 1 in 40.
    assert stats.binom.sf(wins - 1, 20, low) == pytest.approx(0.025) if wins else low == 0
    assert stats.binom.cdf(wins, 20, high) == pytest.approx(0.025) if wins < 20 else high == 1


@pytest.mark.parametrize("chances", [(0.05, 0.95, 0), (0.4, 0.3, 0.3), (0.85, 0.1, 0.05)])
def test_the_interval_of_matches_with_draws_holds_the_true_share_of_points(chances):
    records = np.random.default_rng(0).multinomial(20, chances, REPEATS).tolist()

    by_record = {record: share_of_points(*record).interval for record in set(map(tuple, records))}

    intervals = [by_record[tuple(record)] for record in records]
    assert coverage(intervals, chances[0] + chances[1] / 2) >= LEAST_COVERAGE
    assert np.min(intervals) >= 0 and np.max(intervals) <= 1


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

    assert coverage(map(mean_interval, rewards[:200]), 0) < 0.8
    assert coverage((mean_interval(one_per_cluster(each, clusters)) for each in rewards), 0) >= LEAST_COVERAGE


def test_one_episode_has_no_interval_and_equal_ones_have_no_width():
    assert mean_interval(np.ones(1)) is None and mean_interval(np.ones(5)) == (1, 1)
    assert not difference(estimate(np.ones(1)), estimate(np.zeros(5))).differs_from(0)


def test_rewards_that_differ_by_rounding_alone_have_no_width():
    assert mean_interval(np.array([0.1 + 0.2, 0.3, 0.3])) == pytest.approx((0.3, 0.3))


def test_very_many_episodes_get_students_interval_or_nearly():
    samples = np.random.default_rng(0).normal(size=20_000)

    assert np.ptp(mean_interval(samples)) == pytest.approx(2 * 1.96 / 20_000**0.5, rel=0.1)
