"""Three real processes over gloo against one algorithm. They are started once for the whole file."""

import numpy as np
import pytest
import torch
from torch import nn

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.distributed.learners import extra_learners
from sparring.errors import ConfigError
from sparring.extend import PPO
from sparring.fast import shared
from sparring.fast.actors import CopyActor
from sparring.fast.choose import build_algorithm
from sparring.spec import BehaviorSpec
from tests.fast.test_gpu import MEMORY, ON_POLICY, SEEING, tables
from tests.lives import HYBRID, random_steps

# Nothing is allowed in about a tenth of its rows, whose one component is then inactive.
MASKED = BehaviorSpec(HYBRID.sensors, continuous=0, branches=(2,))


class Pretrained(nn.Sequential):
    """An encoder whose first layer is frozen, at weights that differ from process to process."""

    def __init__(self, shape):
        super().__init__(nn.Linear(shape[0], 4).requires_grad_(False), nn.Linear(4, 4))


@pytest.fixture(scope="module")
def build_shared():
    settings = {"cluster_settings": {"learners": 3}, "torch_settings": {"device": "cpu"}}
    with extra_learners(RunSettings.model_validate(settings)) as build_shared:
        yield build_shared


def build(build_shared, spec, trainer, network, batch_size, more):
    own = {"steps_per_update": 10, "buffer_size": 1000, "n_step": 2} if trainer == "sac" else ON_POLICY
    settings = {
        "trainer_type": trainer,
        "max_steps": 300,
        "hyperparameters": {"batch_size": batch_size, "learning_rate": 0.003, **own},
        "network_settings": {"hidden_units": 16, "normalize": True, "precision": "float32", **network},
    }
    behavior, rng = BehaviorSettings.model_validate(settings | more), np.random.default_rng(0)
    torch.manual_seed(0)
    algorithm = (
        build_algorithm(spec, behavior, rng, device="cpu")
        if build_shared is None
        else build_shared(spec, behavior, rng)
    )
    if algorithm.replay is not None:
        algorithm.replay.reserve()
    return algorithm


def assert_same_as_alone(build_shared, spec, trainer, network, batch_size=16, **more):
    ours, alone = (build(each, spec, trainer, network, batch_size, more) for each in (build_shared, None))
    for index, table in enumerate(tables(spec, (16, 14), **network)):
        metrics, expected = (algorithm.learn(table, step=100 * index) for algorithm in (ours, alone))
    for mine, reference in zip(ours.flat_optimizers, alone.flat_optimizers, strict=True):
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
def test_several_learners_equal_one_on_the_joined_batch(build_shared, trainer, spec, network, batch_size):
    assert_same_as_alone(build_shared, spec, trainer, network, batch_size)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_reward_models_and_frozen_layers_change_nothing_about_that(build_shared, trainer):
    encoders = {"encoders": {"a": {"module": f"{__name__}:Pretrained"}}}
    assert_same_as_alone(build_shared, HYBRID, trainer, encoders, reward_signals={"extrinsic": {}, "rnd": {}})


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_the_copy_that_acts_for_a_gpu_notices_a_shared_update(build_shared, trainer):
    algorithm = build(build_shared, HYBRID, trainer, {"normalize": False}, 16, {})
    actor = CopyActor(algorithm.policy, True, np.random.default_rng(0))
    steps = random_steps(HYBRID, np.random.default_rng(1), range(9))
    arguments = steps.observations, steps.masks, np.zeros((9, 0), np.float32)
    before = actor(*arguments).continuous

    algorithm.learn(*tables(HYBRID, [16]), step=0)

    assert abs(actor(*arguments).continuous - before).max() > 1e-4


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_the_comparison_fails_if_the_other_ranks_gradients_are_lost(build_shared, trainer, monkeypatch):
    reduce = shared.Ranks.reduce
    monkeypatch.setattr(shared.Ranks, "reduce", lambda self, tensor: reduce(self, tensor.clone()))

    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_alone(build_shared, HYBRID, trainer, {})


def test_the_comparison_fails_if_a_part_is_weighted_by_its_windows(build_shared, monkeypatch):
    monkeypatch.setattr(shared, "_shares", lambda amounts, part: np.full(len(amounts), part.stop / 5))

    with pytest.raises(AssertionError, match="not close"):
        assert_same_as_alone(build_shared, MASKED, "ppo", MEMORY, batch_size=20)


def test_target_kl_ends_a_shared_update_where_it_ends_a_lone_one(build_shared):
    hyper = ON_POLICY | {"batch_size": 16, "num_epoch": 10, "target_kl": 1e-5}
    algorithm = build(build_shared, HYBRID, "ppo", {}, 16, {"hyperparameters": hyper})

    assert algorithm.learn(*tables(HYBRID, [16]), step=0)["Policy/Epochs"] < 10
    assert_same_as_alone(build_shared, HYBRID, "ppo", {}, hyperparameters=hyper)


class Wary(PPO):
    def loss(self, batch, coefficients):
        loss, terms = super().loss(batch, coefficients)
        size = (batch.distribution.gaussian.mean - 1).square().mean()
        return loss + size, terms | {"Losses/Size": size}


def test_a_subclasss_further_term_and_its_metric_are_shared_too(build_shared):
    assert_same_as_alone(build_shared, HYBRID, Wary, {})


class OwnLoop(PPO):
    def optimize(self, rollout, minibatches, coefficients):
        return super().optimize(rollout, minibatches[::2], coefficients)


class WithTeacher(PPO):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.teacher = nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("kind", "why"), [(OwnLoop, "OwnLoop takes its own"), (WithTeacher, "'teacher' in step")]
)
def test_what_cannot_be_shared_is_refused(build_shared, kind, why):
    with pytest.raises(ConfigError, match=f"{why}.*--learners 1"):
        build(build_shared, HYBRID, kind, {}, 16, {})
