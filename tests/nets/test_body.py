"""`network_settings.body` and `network_settings.activation`."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn

import sparring
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import NetworkSettings
from sparring.config.registry import BODIES
from sparring.errors import CheckpointError, ConfigError
from sparring.export import unity
from sparring.export.runtime import OnnxPolicy
from sparring.fast.choose import build_algorithm
from sparring.nets.layers import ACTIVATIONS
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec, Layer, Sensor
from tests.export.policies import VECTOR, decide, exported, make_policy, operators, random_inputs
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner
from tests.tiny_games import Recall, quick_settings

EXAMPLES = Path(__file__).parents[2] / "examples/extending"
ALGORITHMS = {
    "ppo": {},
    "poca": {},
    "sac": {"batch_size": 16, "buffer_size": 500},
    "a3c": {},
}
MEMORY = {"memory_size": 8, "sequence_length": 4}


class Flat(nn.Module):
    """One layer on all the sensors' values."""

    def __init__(self, sensors, width=5):
        super().__init__()
        self.layer = nn.LazyLinear(width)

    def forward(self, observations):
        return self.layer(torch.cat([values.flatten(1) for values in observations], dim=1)).tanh()


def flat_with(change):
    """A `Flat` whose features then pass through `change`."""
    return type("Changed", (Flat,), {"forward": lambda self, values: change(Flat.forward(self, values))})


def train(game, settings, folder, **options):
    return sparring.train(game, settings, results_dir=folder, seed=1, verbose=False, **options)


def assert_exports_faithfully(policy, folder):
    model = exported(policy)
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    observations, masks = random_inputs(policy.spec, 7, np.random.default_rng(0))
    memory = np.full((7, policy.memory_size), 0.3, np.float32)

    actions, _ = OnnxPolicy(path).act(observations, masks, memory, deterministic=True)

    distribution, _ = decide(policy, observations, masks, memory)
    continuous, discrete = distribution.choose(deterministic=True)
    np.testing.assert_allclose(actions.continuous, distribution.for_game(continuous), atol=1e-5)
    np.testing.assert_array_equal(actions.discrete, discrete)
    assert operators(model) <= unity.ALLOWED_OPERATORS


def test_the_example_learns_what_the_default_body_does_not_in_as_many_steps(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("network_body")

    def run(changes, **options):
        behavior = example.SETTINGS["default_settings"] | changes
        return train(example.Lookup, example.SETTINGS | {"default_settings": behavior}, tmp_path, **options)

    def score(model):
        return sparring.evaluate(model, example.Lookup, seed=1)["Lookup"].mean_reward

    default = run({"network_settings": {}}, run_id="default")
    run({"max_steps": 9500})
    result = run({}, resume=True)

    assert score(default.folder) < 0.3
    assert (
        min(score(result.folder), score(*sparring.export_onnx(result.folder, tmp_path / "body.onnx"))) > 0.75
    )


@pytest.mark.parametrize("memory", [None, MEMORY], ids=["no memory", "memory"])
@pytest.mark.parametrize(("name", "bodies"), [("ppo", 2), ("poca", 2), ("sac", 4), ("a3c", 2)])
def test_the_policy_and_each_critic_train_a_body_of_their_own(name, bodies, memory):
    network = {"body": Flat, "memory": memory}
    algorithm, collector = make_learner(
        EVERYTHING, trainer_type=name, network=network, hyperparameters=ALGORITHMS[name]
    )
    modules = {module for each in algorithm.flat_optimizers for module in each.module.modules()}
    before = {module: module.layer.weight.clone() for module in modules if isinstance(module, Flat)}

    metrics, skipped = algorithm.train_on(collect(collector, RandomLives(EVERYTHING, 1, groups=2), 12), 0)

    assert len(before) == bodies and not skipped and np.isfinite(list(metrics.values())).all()
    assert not any(torch.equal(module.layer.weight, weight) for module, weight in before.items())


def test_a_body_gets_every_sensor_in_order_with_vectors_normalised_and_pixels_from_0_to_1():
    policy = Policy(EVERYTHING, NetworkSettings(body=Flat, normalize=True))
    observations, masks = random_inputs(EVERYTHING, 50, np.random.default_rng(0))
    observations[2] += 100
    policy.inputs.observe(observations, np.arange(50))
    seen = []
    policy.body.encoder.network.register_forward_pre_hook(lambda _, given: seen.extend(given[0]))

    decide(policy, observations, masks, np.zeros((50, 0), np.float32))

    np.testing.assert_array_equal(seen[0], observations[0])
    np.testing.assert_allclose(seen[1], observations[1] / 255, rtol=1e-6)
    np.testing.assert_allclose(seen[2].mean(dim=0), 0, atol=1e-4)


def test_an_installed_body_goes_by_its_entry_points_name(tmp_path, monkeypatch):
    (info := tmp_path / "bodies-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: bodies\nVersion: 1.0\n", encoding="utf-8")
    (info / "entry_points.txt").write_text(f"[sparring.bodies]\nflat = {__name__}:Flat\n", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    vars(BODIES).pop("_installed", None)

    policy = Policy(HYBRID, NetworkSettings(body={"module": "flat", "arguments": {"width": 7}}))

    del vars(BODIES)["_installed"]
    assert isinstance(policy.body.encoder.network, Flat) and policy.body.width == 7


def test_a_stored_body_whose_package_is_missing_is_read_and_refused_only_when_it_is_built():
    written = {"network_settings": {"body": "gone"}}

    settings = BehaviorSettings.stored(written).trusted()

    with pytest.raises(ConfigError, match=r"no network body 'gone'\. Install the package"):
        Policy(HYBRID, settings.network_settings)
    with pytest.raises(ValidationError, match="gone"):
        BehaviorSettings.model_validate(written)


def test_a_body_exports_with_memory_masks_and_hybrid_actions(tmp_path):
    assert_exports_faithfully(make_policy(EVERYTHING.sensors, 2, (3, 2), body=Flat, memory=MEMORY), tmp_path)


def test_an_operator_that_unity_lacks_is_named_before_training_which_goes_on(tmp_path, caplog):
    settings = quick_settings(
        40, summary_freq=20, network={"body": flat_with(lambda values: values.cumsum(1))}
    )

    with caplog.at_level("INFO", "sparring"):
        result = train(Recall, settings, tmp_path)

    assert caplog.text.index("operator 'cumsum' in body.encoder.network") < caplog.text.index("Step: 20")
    assert not result.models and sparring.evaluate(result.folder, Recall, episodes=2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("no_such_module:Net", "Cannot import 'no_such_module:Net'"),
        ("os:getcwd", "not a subclass of Module"),
        (
            {"module": Flat, "arguments": {"depth": 3}},
            r"Flat failed with TypeError.*'depth'.*\[\[3\], \[2\]\]",
        ),
        (flat_with(lambda values: values.missing), r"failed with AttributeError at .*test_body.py, line \d+"),
        (flat_with(lambda values: (values, values)), "returned tuple"),
        (flat_with(torch.squeeze), r"returned \[5\] for a batch of 1"),
        (flat_with(lambda values: values @ values.T), "2 features a row for a batch of 2, but 1"),
        (flat_with(torch.Tensor.double), "torch.float64"),
    ],
)
def test_a_faulty_body_is_refused_with_the_cause(body, message):
    with pytest.raises(ConfigError, match=message):
        Policy(HYBRID, NetworkSettings(body=body))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda values: values.view(min(len(values), 9), 5),
            "network body .*Changed.* failed with RuntimeError",
        ),
        (lambda values: values.log(), "network with .*Changed.* NaN"),
    ],
)
def test_a_body_that_fails_only_in_training_is_named(tmp_path, change, message):
    with pytest.raises(ConfigError, match=message):
        train(Recall, quick_settings(300, network={"body": flat_with(change)}), tmp_path)


def test_a_body_is_refused_beside_encoders_and_for_feature_layers():
    screen = Sensor("screen", (1, 8, 8), "int16", layers=(Layer("units", 3),))

    with pytest.raises(ValidationError, match="`encoders` would go unused"):
        NetworkSettings(body=Flat, encoders={"a": Flat})
    with pytest.raises(ConfigError, match="'screen' has feature layers"):
        Policy(BehaviorSpec((screen,), 1), NetworkSettings(body=Flat))


@pytest.mark.parametrize(
    ("activation", "module"),
    [
        ("swish", nn.SiLU),
        ("relu", nn.ReLU),
        ("leaky_relu", nn.LeakyReLU),
        ("elu", nn.ELU),
        ("gelu", nn.GELU),
        ("tanh", nn.Tanh),
    ],
)
def test_an_activation_follows_each_hidden_layer(activation, module):
    body, values = make_policy(continuous=1, activation=activation).body, torch.randn(4, 6)
    first, second = body.stack.layers

    assert torch.equal(body.perceive([values]), nn.Sequential(first, module(), second, module())(values))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_exports(activation, tmp_path):
    sensors = VECTOR, Sensor("goal", (2,), goal=True)

    assert_exports_faithfully(make_policy(sensors, 2, (3,), activation=activation), tmp_path)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_another_activation_reaches_every_network_and_the_actor(name):
    network = {"activation": "tanh", "memory": MEMORY if name == "sac" else None}
    algorithm, collector = make_learner(HYBRID, trainer_type=name, network=network)
    modules = {module for each in algorithm.flat_optimizers for module in each.module.modules()}

    table = collect(collector, RandomLives(HYBRID, 1), 5)

    rows = table.transitions()
    observations = [column[rows] for column in table.observations]
    distribution, _ = decide(algorithm.policy, observations, table.masks[rows], table.memory[rows])
    log_prob = distribution.branches[0].log_prob(torch.from_numpy(table.discrete[rows, :1]))
    active = table.masks[rows, :3].any(axis=1)
    np.testing.assert_allclose(table.log_prob[rows, 2][active], log_prob[active, 0], atol=1e-5)
    assert {module.activation for module in modules if hasattr(module, "activation")} == {"tanh"}


@pytest.mark.parametrize("name", ["ppo", "poca", "sac"])
def test_the_default_way_to_learn_with_another_activation_takes_the_steps_of_autograd(name):
    table = collect(make_learner(HYBRID, trainer_type=name)[1], RandomLives(HYBRID, 1), 8)
    settings = BehaviorSettings(
        trainer_type=name,
        hyperparameters={"batch_size": 8, "buffer_size": 100, "learning_rate": 1e-2},
        network_settings={"activation": "tanh", "hidden_units": 16},
    )

    def weights_after_an_update(autograd):
        torch.manual_seed(0)
        algorithm = build_algorithm(
            HYBRID, settings, np.random.default_rng(0), device="cpu", autograd=autograd
        )
        if algorithm.replay is not None:
            algorithm.replay.reserve()
        algorithm.train_on(table, 0)
        assert algorithm.updates
        return algorithm.policy.state_dict()

    torch.testing.assert_close(
        weights_after_an_update(False), weights_after_an_update(True), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("changed", [{"activation": "relu"}, {"body": Flat}], ids=["activation", "body"])
def test_weights_are_not_resumed_into_another_network(tmp_path, changed):
    train(Recall, quick_settings(20), tmp_path)

    with pytest.raises(CheckpointError, match=f"does not fit the network.*{next(iter(changed))}"):
        train(Recall, quick_settings(40, network=changed), tmp_path, resume=True)
