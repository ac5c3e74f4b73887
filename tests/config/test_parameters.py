import numpy as np
import pytest

from sparring.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    UniformSampler,
    lesson_samplers,
)

CURRICULA = """
environment_parameters:
  gravity: 9.8
  height:
    curriculum:
      - {name: low, value: 1, completion_criteria: {behavior: Ball}}
      - name: seeded
        value: {sampler_type: gaussian, sampler_parameters: {seed: 5}}
        completion_criteria: {behavior: Ball}
      - {name: high, value: 3}
  mass:
    sampler_type: uniform
    sampler_parameters: {min_value: 1, max_value: 2}
"""


@pytest.mark.parametrize(
    ("sampler", "mean", "variance"),
    [
        (ConstantSampler(value=3), 3, 0),
        (UniformSampler(min_value=2, max_value=8), 5, 6**2 / 12),
        (GaussianSampler(mean=-4, st_dev=2), -4, 2**2),
        (MultiRangeUniformSampler(intervals=[(1, 1), (3, 3)]), 2, 1),
    ],
)
def test_draws_have_the_distributions_moments(sampler, mean, variance):
    rng = np.random.default_rng(0)
    draws = [sampler.draw(rng) for _ in range(4000)]

    assert np.mean(draws) == pytest.approx(mean, abs=0.1)
    assert np.var(draws) == pytest.approx(variance, rel=0.1)


def test_ranges_are_drawn_in_proportion_to_their_width():
    rng = np.random.default_rng(0)
    sampler = MultiRangeUniformSampler(intervals=[(0, 1), (10, 13)])
    draws = np.array([sampler.draw(rng) for _ in range(4000)])

    assert np.mean((draws >= 0) & (draws <= 1)) == pytest.approx(1 / 4, abs=0.03)
    assert np.mean((draws >= 10) & (draws <= 13)) == pytest.approx(3 / 4, abs=0.03)


def test_unseeded_lessons_count_up_from_the_run_seed_in_file_order(load):
    parameters = load(CURRICULA, runnable=False).environment_parameters

    assert lesson_samplers(parameters, 100) == {
        "gravity": ConstantSampler(value=9.8, seed=100),
        "height": ConstantSampler(value=1, seed=101),
        "mass": UniformSampler(min_value=1, max_value=2, seed=103),
    }
    assert lesson_samplers(parameters, 100, {"height": 1})["height"] == GaussianSampler(seed=5)
    assert lesson_samplers(parameters, 100, {"height": 2})["height"] == ConstantSampler(value=3, seed=102)
    assert lesson_samplers(parameters, 100, {"height": 9})["height"] == ConstantSampler(value=3, seed=102)


def test_a_boolean_parameter_is_one_or_zero(load):
    samplers = lesson_samplers(load("environment_parameters: {a: true, b: False}").environment_parameters, 0)

    assert (samplers["a"].value, samplers["b"].value) == (1, 0)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("9.8", "heavy", "run.yaml:2: environment_parameters.gravity: expected a number, got 'heavy'."),
        ("min_value: 1", "min_value: 3", "run.yaml:12: environment_parameters.mass.sampler_parameters: min_"),
        ("min_value: 1", "mean: 1", "mean: a key of gaussian, but sampler_type is uniform."),
        ("type: uniform", "type: unifrom", "Did you mean 'uniform'?"),
        ("1, completion_criteria: {behavior: Ball}", "1", "lesson 'low' is not the last"),
        ("name: high, ", "", "run.yaml:9: environment_parameters.height.curriculum[2].name: required"),
        ("Ball}}", "Ball, measure: progress, threshold: 50}}", "threshold: progress is a share"),
        ("curriculum:", "curiculum:", "Did you mean 'curriculum'?"),
    ],
)
def test_a_faulty_parameter_is_located_and_explained(refusal, right, wrong, message):
    assert message in refusal(CURRICULA.replace(right, wrong), runnable=False)
