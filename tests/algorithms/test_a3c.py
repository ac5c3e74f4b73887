import numpy as np
import pytest
import torch

from sparring.distributed.a3c_workers import Replica
from sparring.ops.moments import Moments
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner
from tests.scripted_demos import record_noise


def make_a3c(spec=HYBRID, seed=0, **settings):
    return make_learner(spec, seed, trainer_type="a3c", **settings)


def weights(algorithm):
    return torch.cat([optimizer.values for optimizer in algorithm.flat_optimizers])


def test_a_worker_applies_only_its_own_fresh_gradient_and_then_holds_everyones_weights():
    (one, collector), (other, _), (alone, _) = (make_a3c() for _ in range(3))
    Replica(other, Replica.first(one).share().optimizers)
    first, second = (collect(collector, RandomLives(HYBRID, seed), 10) for seed in (1, 2))
    alone.learn(second, step=0)

    one.learn(first, step=0)
    other.learn(second, step=0)  # It has not seen the first update.

    torch.testing.assert_close(other.optimizer.gradients, alone.optimizer.gradients)
    means = 0.09 * one.optimizer.gradients + 0.1 * other.optimizer.gradients
    torch.testing.assert_close(one.optimizer.means, means)
    assert not torch.equal(weights(one), weights(other))
    one.optimizer.pull()
    assert torch.equal(weights(one), weights(other)) and one.optimizer.steps == 2


def test_every_weight_of_memory_reward_models_and_cloning_changes_in_the_shared_model(tmp_path):
    demos = {"demo_path": record_noise(tmp_path / "noise.demo", EVERYTHING)}
    settings = {
        "network": {"memory": {"memory_size": 8, "sequence_length": 5}},
        "reward_signals": {"extrinsic": {}, "curiosity": {}, "gail": demos},
        "behavioral_cloning": demos,
    }
    (main, _), (worker, collector) = (make_a3c(EVERYTHING, seed, **settings) for seed in (0, 1))
    replica = Replica.first(main)
    Replica(worker, replica.share().optimizers)
    parameters = [pair for each in main.flat_optimizers for pair in each.module.named_parameters()]
    before = [value.clone() for _, value in parameters]

    worker.train_on(collect(collector, RandomLives(EVERYTHING, 1), 20), step=0)
    replica.pull()

    still = [key for (key, value), old in zip(parameters, before, strict=True) if torch.equal(value, old)]
    assert [key for key in still if "key.bias" not in key] == [] and torch.equal(
        weights(main), weights(worker)
    )


def test_moments_can_be_taken_apart_and_merged_again():
    samples = np.random.default_rng(0).normal(1800, 0.5, (1000, 3))
    early = Moments.empty(3).including(samples[:960])

    late = early.including(samples[960:]).without(early)

    assert late.samples == 40 and late.squares == pytest.approx(samples[960:].var(axis=0) * 40)
    assert early.merged(late).mean == pytest.approx(samples.mean(axis=0))
    assert early.without(early).samples == 0


def test_every_worker_distils_the_same_random_target():
    (main, _), (worker, _) = (make_a3c(seed=seed, reward_signals={"rnd": {}}) for seed in (0, 1))
    first = Replica.first(main)

    Replica.of(worker, first.share())

    torch.testing.assert_close(*(each.streams.signals["rnd"].target.state_dict() for each in (main, worker)))
