"""Whatever has been subclassed, patched or edited runs as it is written."""

import functools
import importlib.util
import inspect
import pkgutil
import sys
import textwrap

import numpy as np
import pytest
import torch
from torch import nn

from sparring.algorithms import on_policy, ppo, sac
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.errors import ConfigError
from sparring.extend import Categorical, Policy
from sparring.fast import restated
from sparring.fast.actors import FusedActor, TorchActor, choose_actor
from sparring.nets.attention import AttentionPool
from sparring.nets.layers import MLP
from sparring.ops.compiled import kernel
from sparring.ops.distributions import Gaussian
from sparring.spec import BehaviorSpec
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner, random_steps

SMALL_SAC = {"batch_size": 16, "buffer_size": 500, "steps_per_update": 20}


# Functions that autograd's gradient step calls, and that no kernel restates: the kernels' own path calls them too.
ON_EVERY_PATH = (
    "sparring.experience.groups",
    "sparring.algorithms.poca:POCAHyperparameters",
    "sparring.nets.images",
    "sparring.fast",
    "sparring.algorithms.sac:SAC.value_and_alpha_metrics",
)


def small(trainer):
    return {"spec": HYBRID, "trainer_type": trainer, "hyperparameters": SMALL_SAC if trainer == "sac" else {}}


def update(trainer="ppo", **settings):
    algorithm, collector = make_learner(**small(trainer), **settings)
    return algorithm, algorithm.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 15), 0)


def edited_code(function):
    """Code whose source is another function's."""
    line = small.__code__.co_firstlineno
    return function.__code__.replace(co_name="edited", co_filename=__file__, co_firstlineno=line)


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
    ("trainer", "settings"),
    [
        ("ppo", {"network": {"normalize": True, "memory": {"sequence_length": 4, "memory_size": 8}}}),
        ("ppo", {"spec": BehaviorSpec(EVERYTHING.sensors[1:2], continuous=1, branches=())}),
        ("poca", {}),
        ("sac", {}),
    ],
)
def test_a_change_to_any_function_that_acting_or_a_gradient_step_calls_is_noticed(
    trainer, settings, monkeypatch
):
    algorithm, collector = make_learner(**small(trainer) | settings, autograd=True)
    spec, called, optimize = algorithm.policy.spec, set(), algorithm.optimize
    steps = random_steps(spec, np.random.default_rng(0), range(2))

    def note(frame, event, _):
        if event == "call" and "<" not in frame.f_code.co_qualname + frame.f_code.co_filename:
            called.add(f"{frame.f_globals['__name__']}:{frame.f_code.co_qualname}")

    def traced(batches, *arguments):
        batches = list(batches) if trainer == "sac" else batches  # Sampling is the same on every path.
        memory = np.zeros((2, algorithm.policy.memory_size), np.float32)
        sys.setprofile(note)
        try:
            TorchActor(algorithm.policy, False)(steps.observations, steps.masks, memory)
            return optimize(batches, *arguments)
        finally:
            sys.setprofile(None)

    algorithm.optimize = traced
    algorithm.learn(collect(collector, RandomLives(spec, 1, groups=2), 15), 0)

    unnoticed = []
    ours = [name for name in called if name.startswith("sparring.") and not name.startswith(ON_EVERY_PATH)]
    for name in ours:
        function = pkgutil.resolve_name(name)
        function = getattr(function, "__func__", function)
        with monkeypatch.context() as patch:
            patch.setattr(function, "__code__", edited_code(function))
            unnoticed += [] if restated.why_autograd(type(algorithm)) else [name]
    assert restated.why_autograd(type(algorithm)) is None
    assert len(ours) > 20 and not unnoticed


@pytest.mark.parametrize(
    ("trainer", "owner", "name"),
    [
        ("ppo", PPO, "loss"),
        ("ppo", ppo, "clipped_policy_loss"),
        ("ppo", on_policy, "action_distribution"),
        ("ppo", on_policy, "generalized_advantages"),
        ("ppo", Categorical, "entropy"),
        ("ppo", Categorical, "sample"),
        ("ppo", Gaussian, "sample"),
        ("ppo", MLP, "forward"),
        ("poca", POCA, "loss"),
        ("poca", AttentionPool, "forward"),
        ("sac", sac.SAC, "q_targets"),
        ("sac", sac.SoftPolicy, "loss"),
    ],
)
def test_a_patched_function_is_called_from_then_on(trainer, owner, name, monkeypatch):
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def patched(*arguments):
        calls.append(name)
        return original(*arguments)

    monkeypatch.setattr(owner, name, patched)
    algorithm, collector = make_learner(**small(trainer))
    calls.clear()

    algorithm.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 15), 0)

    assert calls
    # GAE comes before the gradient steps, and no kernel restates it.
    assert algorithm.method.endswith("has been changed") == (name != "generalized_advantages")


@pytest.mark.parametrize(
    ("trainer", "constant", "value"),
    [
        ("sac", "algorithms.sac.DISCRETE_TARGET_SHARE", 0.9),
        ("sac", "nets.policy.LOG_STD_RANGE", (-5.0, 2.0)),
        ("ppo", "nets.inputs.NORMALIZED_LIMIT", 10.0),
        ("ppo", "nets.flat.ADAM_EPSILON", 1e-5),
        ("ppo", "nets.policy.Gaussian", type("Gaussian", (Gaussian,), {})),
    ],
)
def test_another_constant_or_class_counts_as_a_change(trainer, constant, value, monkeypatch):
    monkeypatch.setattr(f"sparring.{constant}", value)

    assert update(trainer)[0].method.endswith("has been changed")


def test_without_its_source_the_package_learns_by_autograd_and_says_why(monkeypatch):
    monkeypatch.setattr(restated, "_has_source", lambda: False)
    exec("def double(number): return 2 * number", sourceless := {})

    assert "installed without its source" in update()[0].method
    assert not restated.has_own_loop(POCA)
    assert kernel(sourceless["double"])(2) == 4


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("0.5 * value", "0.25 * value", True),
        ("on one minibatch", "for a minibatch", False),
        ("\n", "  # \n", False),
        ("\n", "\r\n", False),
    ],
)
def test_an_edit_of_the_losss_source_counts_unless_it_is_only_of_its_prose(
    old, new, changed, tmp_path, monkeypatch
):
    head, body = textwrap.dedent(inspect.getsource(PPO.loss)).split('    """', 1)
    assert old in body
    (file := tmp_path / "edited.py").write_bytes(f'{head}    """{body.replace(old, new)}'.encode())
    spec = importlib.util.spec_from_file_location("edited", file)
    vars(edited := importlib.util.module_from_spec(spec)).update(
        {key: each for key, each in vars(ppo).items() if key[0] != "_"}
    )
    spec.loader.exec_module(edited)
    monkeypatch.setattr(PPO, "loss", edited.loss)

    assert update()[0].method.startswith("PyTorch on cpu, since PPO.loss or something") == changed


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_with_another_activation_whatever_path_is_chosen_learns_as_autograd_does(trainer):
    ours, theirs = (
        update(trainer, network={"activation": "relu"}, autograd=each)[1] for each in (False, True)
    )

    assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-4)


def test_a_change_to_how_a_policy_acts_that_training_would_miss_is_warned_of(monkeypatch, caplog):
    update()
    assert not caplog.messages
    forward = Policy.forward
    monkeypatch.setattr(Policy, "forward", lambda *arguments: forward(*arguments))

    update()

    assert "are trained by Policy.over_windows" in caplog.text


def hook(policy):
    policy.body.stack.register_forward_hook(lambda module, inputs, outputs: outputs.detach())


def own_method(policy):
    policy.body.stack.forward = lambda features: MLP.forward(policy.body.stack, features).detach()


def layer_norm(policy):
    layers = policy.body.stack.layers
    layers[0] = nn.Sequential(layers[0], nn.LayerNorm(16))


def frozen(policy):
    policy.body.stack.layers[0].requires_grad_(False)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
@pytest.mark.parametrize("change", [hook, own_method, layer_norm, frozen])
def test_a_policy_that_was_changed_after_it_was_built_learns_by_autograd(trainer, change, monkeypatch):
    kind = sac.SAC if trainer == "sac" else PPO
    build = kind.build_policy

    def build_policy(spec, settings):
        change(policy := build(spec, settings))
        return policy

    monkeypatch.setattr(kind, "build_policy", build_policy)

    algorithm, _ = update(trainer)

    assert algorithm.method.startswith("PyTorch on cpu, since no kernel covers")
    actor = choose_actor(algorithm.policy, False, np.random.default_rng(0))
    assert type(actor) is (FusedActor if change is frozen else TorchActor)


@pytest.mark.parametrize("base", [PPO, sac.SAC])
def test_an_update_method_that_would_never_be_called_is_refused(base):
    with pytest.raises(ConfigError, match=r"Mine\.update would never be called.*Override loss"):
        update(type("Mine", (base,), {"update": lambda self, batch, step: {}}))


@pytest.mark.parametrize("wrong", [lambda loss: loss, lambda loss: None, lambda loss: (loss.expand(2), {})])
def test_a_loss_that_returns_something_else_is_told_what_to_return(wrong):
    class Mine(PPO):
        def loss(self, batch, coefficients):
            return wrong(super().loss(batch, coefficients)[0])

    with pytest.raises(ConfigError, match=r"Mine\.loss returned .* must return \(loss, terms\)"):
        update(Mine)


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


class Strict(nn.Module):
    """It takes only the blank rows of its construction, and has no weights but those of a network from elsewhere."""

    def __init__(self, sensors):
        super().__init__()
        self.outside = [nn.Linear(sensors[0].shape[0], 4)]

    def forward(self, observations):
        assert not observations[0].any()
        return self.outside[0](observations[0])


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_users_body_keeps_the_kernels_and_is_shown_no_made_up_rows(trainer):
    body = {"body": "tests.fast.test_choose:Strict"}
    algorithm, _ = make_learner(**small(trainer), network=body)
    table = collect(make_learner(HYBRID)[1], RandomLives(HYBRID, 1, groups=2), 15)
    table.observations[0][:] = 0

    algorithm.learn(table, 0)

    assert algorithm.method == "PyTorch's encoders and CPU kernels" and algorithm.optimizer.steps
