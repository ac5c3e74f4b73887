import math

import pytest
import torch

from sparring.algorithms.imitation import cloning_loss
from sparring.ops.distributions import ActionDistribution, Categorical, Gaussian
from tests.lives import HYBRID, RandomLives, collect, make_learner
from tests.scripted_demos import record_noise

STILL = {"learning_rate": 0.01, "batch_size": 8}


def test_the_loss_compares_in_the_games_scale_and_honours_masks():
    gaussian = Gaussian(torch.tensor([[1.5, 0.0]]), torch.full((1, 2), -30.0))
    masked = Categorical.masked(torch.tensor([[0.0, 0.0, 9.0]]), torch.tensor([[1.0, 1.0, 0.0]]))
    distribution = ActionDistribution(gaussian, [masked, Categorical(torch.zeros(1, 4))])

    loss = cloning_loss(distribution, torch.tensor([[0.5, 0.4]]), torch.tensor([[1, 3]]))

    assert loss.item() == pytest.approx(0.4**2 / 2 + (math.log(2) + math.log(4)) / 2)


@pytest.fixture
def clone(tmp_path):
    """Learn once, with 24 demonstrated steps. Returns the algorithm and the number of cloning steps."""

    def clone(step=0, trainer="ppo", hyperparameters=(), **cloning):
        algorithm, collector = make_learner(
            HYBRID,
            trainer_type=trainer,
            hyperparameters=STILL | dict(hyperparameters),
            behavioral_cloning={"demo_path": record_noise(tmp_path / "noise.demo", HYBRID), **cloning},
        )
        algorithm.train_on(collect(collector, RandomLives(HYBRID, 1), 10), step)
        return algorithm, algorithm.state_dict()["cloning"]["steps"]

    return clone


@pytest.mark.parametrize(
    ("cloning", "steps"),
    [
        ({}, 3 * 3),
        ({"num_epoch": 2, "batch_size": 4}, 2 * 6),
        ({"samples_per_update": 17}, 3 * 2),
        ({"samples_per_update": 7}, 3 * 3),  # Under one batch, it caps nothing.
        ({"steps": 100, "step": 99}, 3 * 3),
        ({"steps": 100, "step": 100}, 0),
        ({"step": 10**9}, 3 * 3),
    ],
)
def test_the_settings_decide_how_many_steps_follow_an_update(clone, cloning, steps):
    assert clone(**cloning)[1] == steps


def test_sac_clones_after_each_of_its_gradient_steps(clone):
    algorithm, steps = clone(trainer="sac", hyperparameters={"steps_per_update": 10})

    assert steps == 9 * algorithm.updates > 9


def test_the_rate_is_the_trainers_times_strength_and_fades_linearly(clone):
    one_step = {"num_epoch": 1, "batch_size": 24, "step": 75, "steps": 100}
    without, cloned = (clone(strength=strength, **one_step)[0].policy for strength in (0, 2))

    moved = (cloned.heads.output.weight - without.heads.output.weight).abs().max()

    assert moved.item() == pytest.approx(0.01 * 2 * 0.25, rel=1e-3)  # Adam's first step is its rate.
