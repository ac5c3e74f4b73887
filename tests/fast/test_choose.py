"""Whatever has been subclassed, patched or edited runs as it is written."""

import functools
import importlib.util
import inspect
import textwrap

import numpy as np
import pytest
import torch

from sparring.algorithms import ppo, sac
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.extend import Categorical, Policy
from sparring.fast import restated
from sparring.fast.actors import FusedActor, TorchActor, choose_actor
from sparring.nets.layers import MLP
from tests.lives import HYBRID, RandomLives, collect, make_learner, random_steps

SMALL_SAC = {"batch_size": 16, "buffer_size": 500, "steps_per_update": 20}


def update(trainer="ppo", **settings):
    hyper = SMALL_SAC if trainer == "sac" else {}
    algorithm, collector = make_learner(HYBRID, trainer_type=trainer, hyperparameters=hyper, **settings)
    return algorithm, algorithm.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 15), 0)


def test_the_fingerprints_are_those_of_the_present_code():
    """If the kernels still match the change, paste in the output of `python -m sparring.fast.restated`."""
    assert {
        name: restated.present_fingerprint(name) for name in restated.FINGERPRINTS
    } == restated.FINGERPRINTS
    assert None not in restated.FINGERPRINTS.values()


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_a_setting_forces_autograd_which_learns_the_same(trainer):
    (quick, metrics), (plain, expected) = update(trainer), update(trainer, autograd=True)

    assert "kernels" in quick.method and plain.method == "PyTorch on cpu, since the settings ask for autograd"
    assert plain.accelerator.optimize is None
    assert metrics == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("base", [PPO, POCA])
def test_a_subclasss_loss_is_the_one_that_is_minimised(base):
    class Idle(base):
        def loss(self, batch, coefficients):
            return 0 * super().loss(batch, coefficients)[0], {"Losses/One": 1.0}

    algorithm, metrics = update(Idle)

    assert algorithm.method == "PyTorch on cpu, since Idle is not a built-in algorithm"
    assert metrics["Losses/One"] == 1 and metrics["Policy/Gradient Norm"] == 0


@pytest.mark.parametrize(
    ("trainer", "owner", "name"),
    [
        ("ppo", PPO, "loss"),
        ("ppo", ppo, "value_loss"),
        ("ppo", Categorical, "entropy"),
        ("poca", POCA, "loss"),
        ("sac", sac.SAC, "q_targets"),
        ("sac", sac.SoftPolicy, "loss"),
    ],
)
def test_a_patched_part_of_a_loss_is_called_and_the_log_names_it(trainer, owner, name, monkeypatch):
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def patched(*arguments):
        calls.append(name)
        return original(*arguments)

    monkeypatch.setattr(owner, name, patched)

    assert update(trainer)[0].method.endswith("has been changed") and calls


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("0.5 * value", "0.25 * value", True),
        ("on one minibatch", "for a minibatch", False),
        ("\n", "  # \n", False),
    ],
)
def test_an_edit_of_the_losss_source_counts_unless_it_is_only_of_its_prose(
    old, new, changed, tmp_path, monkeypatch
):
    head, body = textwrap.dedent(inspect.getsource(PPO.loss)).split('    """', 1)
    assert old in body
    (file := tmp_path / "edited.py").write_text(f'{head}    """{body.replace(old, new)}', encoding="utf-8")
    spec = importlib.util.spec_from_file_location("edited", file)
    vars(edited := importlib.util.module_from_spec(spec)).update(
        {key: each for key, each in vars(ppo).items() if key[0] != "_"}
    )
    spec.loader.exec_module(edited)
    monkeypatch.setattr(PPO, "loss", edited.loss)

    assert (update()[0].method == "PyTorch on cpu, since PPO.loss has been changed") == changed


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_with_another_activation_whatever_path_is_chosen_learns_as_autograd_does(trainer):
    ours, theirs = (
        update(trainer, network={"activation": "relu"}, autograd=each)[1] for each in (False, True)
    )

    assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)


def test_a_network_whose_code_has_changed_acts_and_learns_through_pytorch(monkeypatch):
    forward = MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda self, features: forward(self, features).tanh())

    algorithm, _ = update()

    assert algorithm.method.endswith("networks whose code has been changed")
    assert type(choose_actor(algorithm.policy, False, np.random.default_rng(0))) is TorchActor


class Sharp(Policy):
    def forward(self, observations, masks, memory):
        distribution, memory = super().forward(observations, masks, memory)
        return distribution._replace(
            branches=[Categorical(20 * each.logits) for each in distribution.branches]
        ), memory


@pytest.mark.parametrize("base", [PPO, POCA])
def test_a_policys_own_forward_is_both_what_acts_and_what_is_trained(base):
    class WithSharpPolicy(base):
        @classmethod
        def build_policy(cls, spec, settings):
            return Sharp(spec, settings.network_settings)

    still = {"learning_rate": 0, "learning_rate_schedule": "constant", "epsilon": 1e-4}
    algorithm, collector = make_learner(HYBRID, trainer_type=WithSharpPolicy, hyperparameters=still)

    assert type(choose_actor(algorithm.policy, False, np.random.default_rng(0))) is TorchActor
    assert algorithm.learn(collect(collector, RandomLives(HYBRID, 1), 15), 0)["Policy/Clip Fraction"] == 0


def test_the_fused_actor_follows_weights_that_are_replaced_and_not_changed_in_place():
    policy = make_learner(HYBRID)[0].policy
    fused, steps = (
        FusedActor(policy, True, np.random.default_rng(0)),
        random_steps(HYBRID, np.random.default_rng(1), range(9)),
    )
    arguments = steps.observations, steps.masks, np.zeros((9, 0), np.float32)

    weights = torch.nn.utils.parameters_to_vector(policy.parameters())
    torch.nn.utils.vector_to_parameters(torch.randn_like(weights), policy.parameters())

    np.testing.assert_allclose(
        fused(*arguments).continuous, TorchActor(policy, True)(*arguments).continuous, rtol=1e-4
    )
