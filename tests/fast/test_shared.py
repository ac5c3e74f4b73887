"""Three real processes over gloo against one learner. They are started once for the whole file."""

import numpy as np
import pytest
import torch
from torch import nn

from sparring.algorithms.catalog import build_learner
from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.distributed.followers import build_shared_learner, followers
from sparring.fast import shared
from sparring.fast.copy_actor import CopyActor
from sparring.spec import BehaviorSpec
from tests.fast.test_device import MEMORY, SEEING, tables
from tests.lives import HYBRID, random_steps

# Nothing is allowed in about a tenth of its rows, whose one component is then inactive.
MASKED = BehaviorSpec(HYBRID.sensors, continuous=0, branches=(2,))


class Pretrained(nn.Sequential):
    """An encoder whose first layer is frozen, at weights that differ from process to process."""

    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 4).requires_grad_(False), nn.Linear(4, 4))


@pytest.fixture(scope="module")
def ranks():
    settings = {"cluster_settings": {"learners": 3}, "torch_settings": {"device": "cpu"}}
    with followers(RunSettings.model_validate(settings)) as ranks:
        yield ranks


def build(ranks, spec, trainer, network, batch_size, more):
    own = {"steps_per_update": 10, "buffer_size": 1000, "n_step": 2} if trainer == "sac" else {"num_epoch": 2}
    settings = {
        "trainer_type": trainer,
        "max_steps": 300,
        "hyperparameters": {"batch_size": batch_size, "learning_rate": 0.003, **own},
        "network_settings": {"hidden_units": 16, "normalize": True, "precision": "float32", **network},
    }
    behavior, rng = BehaviorSettings.model_validate(settings | more), np.random.default_rng(0)
    torch.manual_seed(0)
    learner = (
        build_learner(spec, behavior, "cpu", rng)
        if ranks is None
        else build_shared_learner(spec, behavior, rng, ranks)
    )
    if learner.replay is not None:
        learner.replay.reserve()
    return learner


def assert_same_as_alone(ranks, spec, trainer, network, batch_size=16, **more):
    ours, alone = (build(each, spec, trainer, network, batch_size, more) for each in (ranks, None))
    for index, table in enumerate(tables(spec, (16, 14), **network)):
        metrics, expected = (learner.learn(table, step=100 * index) for learner in (ours, alone))
    for mine, reference in zip(ours.optimizers, alone.optimizers, strict=True):
        assert mine.steps == reference.steps > 0
        felt = reference.squares > 1e-12  # Adam makes whole steps of rounding noise.
        torch.testing.assert_close(mine.values[felt], reference.values[felt], rtol=0, atol=1e-4)
        # Adam's steps hide a gradient's scale, and its moments do not.
        torch.testing.assert_close(mine.means, reference.means, rtol=1e-3, atol=1e-5)
    if trainer == "sac":  # There it is the mean of each rank's.
        del metrics["Policy/Explained Variance"], expected["Policy/Explained Variance"]
    assert metrics == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
@pytest.mark.parametrize(
    ("spec", "network", "batch_size"),
    [(HYBRID, {}, 16), (MASKED, MEMORY, 20), (HYBRID, MEMORY, 8), (SEEING, {}, 16)],
    ids=["uneven parts", "masks and memory", "more ranks than windows", "camera and entities"],
)
def test_several_learners_equal_one_on_the_joined_batch(ranks, trainer, spec, network, batch_size):
    assert_same_as_alone(ranks, spec, trainer, network, batch_size)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_reward_models_and_frozen_layers_change_nothing_about_that(ranks, trainer):
    encoders = {"encoders": {"a": {"module": f"{__name__}:Pretrained"}}}
    assert_same_as_alone(ranks, HYBRID, trainer, encoders, reward_signals={"extrinsic": {}, "rnd": {}})


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_the_copy_that_acts_for_a_gpu_notices_a_shared_update(ranks, trainer):
    learner = build(ranks, HYBRID, trainer, {"normalize": False}, 16, {})
    actor = CopyActor(learner.policy, True, np.random.default_rng(0))
    steps = random_steps(HYBRID, np.random.default_rng(1), range(9))
    arguments = steps.observations, steps.masks, np.zeros((9, 0), np.float32)
    before = actor(*arguments).continuous

    learner.learn(*tables(HYBRID, [16]), step=0)

    assert abs(actor(*arguments).continuous - before).max() > 1e-4


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_the_comparison_fails_if_the_other_ranks_gradients_are_lost(ranks, trainer, monkeypatch):
    add_up = ranks.add_up
    monkeypatch.setattr(ranks, "add_up", lambda tensor: add_up(tensor.clone()))

    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_alone(ranks, HYBRID, trainer, {})


def test_the_comparison_fails_if_a_part_is_weighted_by_its_windows(ranks, monkeypatch):
    monkeypatch.setattr(shared, "_shares", lambda amounts, part: np.full(len(amounts), part.stop / 5))

    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_alone(ranks, MASKED, "ppo", MEMORY, batch_size=20)
