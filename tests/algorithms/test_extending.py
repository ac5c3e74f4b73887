"""Algorithms that are written on `sparring.extend` alone learn, resume, export and are scored."""

import copy
import importlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.errors import SparringError
from sparring.extend import PPO, ActionDistribution, Algorithm, Categorical, Gaussian, Policy, RewardSignal
from tests.tiny_games import Aim, Patience, quick_settings

EXAMPLES = Path(__file__).parents[2] / "examples" / "extending"
CARTPOLE, PENDULUM = "gym:CartPole-v1", "gym:Pendulum-v1"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def train(tmp_path):
    def train(game, settings, **options):
        return sparring.train(game, settings, results_dir=tmp_path, seed=1, verbose=False, **options)

    return train


def score(model, game, episodes=10):
    (found,) = sparring.evaluate(model, game, episodes=episodes, seed=2, deterministic=True).values()
    return found.mean_reward


def saved(result):
    (path,) = result.folder.glob("*/checkpoint.pt")
    return read_checkpoint(path)


def test_q_learning_learns_cartpole_across_a_resume_and_its_export_plays_as_well(example, train, caplog):
    own = example("q_learning").SETTINGS
    hyper = own["hyperparameters"] | {"exploration_steps": 4000}

    def run(max_steps, **options):
        behavior = own | {"max_steps": max_steps, "hyperparameters": hyper}
        return train(CARTPOLE, {"default_settings": behavior, "env_settings": {"num_envs": 8}}, **options)

    def updates(result):
        return saved(result).learner["optimizer"]["state"][0]["step"].item()

    first = updates(run(4000))
    result = run(8000, resume=True)

    # Without its replay it would wait for 500 steps, and without its optimiser count from 0.
    assert updates(result) - first == pytest.approx(4000 / 8, abs=5) and "afresh" not in caplog.text
    (model,) = result.folder.glob("*.onnx")
    assert score(result.folder, CARTPOLE, 5) > 120 and score(model, CARTPOLE, 5) > 120  # At random: 22.


@pytest.mark.long
def test_q_learning_solves_cartpole(example, train):
    result = train(
        CARTPOLE, {"default_settings": example("q_learning").SETTINGS, "env_settings": {"num_envs": 8}}
    )

    assert score(result.folder, CARTPOLE, 20) >= 475


def test_q_learning_is_short_and_refuses_continuous_actions(example, train):
    assert len((EXAMPLES / "q_learning.py").read_text(encoding="utf-8").splitlines()) < 150
    with pytest.raises(SparringError, match="one discrete action"):
        train(Aim, {"default_settings": example("q_learning").SETTINGS})


def test_td3_learns_across_a_resume_and_its_export_plays_as_well(example, train, caplog):
    own = example("td3").SETTINGS
    hyper = own["hyperparameters"] | {"buffer_init_steps": 200, "batch_size": 64, "learning_rate": 2e-3}

    def run(max_steps, **options):
        behavior = own | {"max_steps": max_steps, "hyperparameters": hyper}
        return train(Aim, {"default_settings": behavior, "env_settings": {"num_envs": 16}}, **options)

    run(400)
    result = run(2000, resume=True)

    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert score(result.folder, Aim, 50) > 0.85 and score(result.models["Aim"], Aim, 50) > 0.85
    moments, target = "inputs.scalers.0._extra_state", saved(result).learner["target_policy"]
    assert target[moments]["mean"].item() == pytest.approx(1800, abs=0.1)


@pytest.mark.long
def test_td3_swings_up_the_pendulum(example, train):
    result = train(PENDULUM, {"default_settings": example("td3").SETTINGS, "env_settings": {"num_envs": 8}})

    assert score(result.models["Pendulum-v1"], PENDULUM, 20) > -300  # At random: -1,200.


def test_ppo_with_a_further_term_learns_and_the_term_holds_its_actions_back(example, train):
    example("ppo_extra_loss")

    def run(penalty, max_steps, **options):
        settings = quick_settings(
            max_steps,
            trainer_type="ppo_extra_loss:GentlePPO",
            summary_freq=1000,
            hyperparameters={"action_penalty": penalty},
            network={"normalize": True},
        )
        sizes = []
        note = [lambda summary: sizes.append(summary.metrics.get("Losses/Action Size"))]
        return train(Aim, settings, run_id=f"penalty-{penalty}", callbacks=note, **options), sizes[-1]

    run(0.001, 2000)
    (free, large), (held, small) = run(0.001, 5000, resume=True), run(10, 3000)

    assert saved(free).learner["optimizer"]["steps"] > 3000 // 256 * 12  # more than since the resume
    assert score(next(free.folder.glob("*.onnx")), Aim, 50) > 0.85 and score(held.folder, Aim, 50) < 0.65
    assert small < large / 20


class TemporalDifference(Algorithm):
    """An actor-critic with no hyperparameters, and plain SGD."""

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.value = torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.SGD([*policy.parameters(), *self.value.parameters()], lr=0.3)

    def ready(self, table):
        return table.transitions >= 32

    def update(self, batch, step):
        distribution, _ = self.policy(batch.observations, batch.masks, batch.memory)
        future = self.value(batch.next_observations[0]).detach()
        td_error = batch.rewards + batch.discounts * future - self.value(batch.observations[0])
        log_prob = distribution.log_prob(batch.continuous, batch.discrete)
        loss = (td_error.square() - 0.1 * log_prob * td_error.detach()).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"Losses/Loss": loss}


def bare(max_steps, **behavior):
    own = {
        "trainer_type": TemporalDifference,
        "max_steps": max_steps,
        "network_settings": {"hidden_units": 16},
    }
    return {"env_settings": {"num_envs": 16}, "default_settings": own | behavior, "preset": "tuned"}


@pytest.mark.parametrize("threaded", [False, True])
def test_an_algorithm_without_hyperparameters_learns_through_a_time_limit(train, threaded):
    result = train(Patience, bare(6000, threaded=threaded))

    assert score(result.folder, Patience) == pytest.approx(0.4)  # It stays, which only bootstrapping prefers.


def test_weights_that_a_torch_optimiser_has_made_nan_are_not_saved(train, tmp_path):
    def enormous():
        return gymnasium.wrappers.TransformReward(Patience(), lambda reward: 1e38 * reward)

    with pytest.raises(SparringError, match="NaN or infinite"):
        train(enormous, bare(2000))

    for path in tmp_path.glob("**/*.pt"):
        assert all(np.isfinite(each).all() for each in read_checkpoint(path).policy.values())


def changed(base=TemporalDifference, **methods):
    return type("Mine", (base,), methods)


def acting_by(result):
    """An algorithm whose policy returns `result` of the usual logits and memory."""

    class Own(Policy):
        def forward(self, observations, masks, memory):
            distribution, memory = super().forward(observations, masks, memory)
            return result(distribution.branches[0].logits, memory)

    return changed(build_policy=classmethod(lambda _, spec, settings: Own(spec, settings.network_settings)))


def discrete(logits):
    return ActionDistribution(None, [Categorical(logits)])


def replace_policy(self, *_):
    self.policy = copy.deepcopy(self.policy)


def start_with_another_policy(self, *arguments):
    TemporalDifference.__init__(self, *arguments)
    replace_policy(self)


MISTAKES = {
    "no memory": (acting_by(lambda logits, _: discrete(logits)), "Own.forward must return two things"),
    "bare logits": (acting_by(lambda logits, memory: (logits, memory)), "must return two things"),
    "torch's distribution": (
        acting_by(
            lambda logits, memory: (
                ActionDistribution(None, [torch.distributions.Categorical(logits=logits)]),
                memory,
            )
        ),
        "Take those classes from sparring.extend",
    ),
    "too many logits": (
        acting_by(lambda logits, memory: (discrete(logits.repeat(1, 2)), memory)),
        r"\[\[2, 4\]\] as the shape of its logits .* Make that \[\[2, 2\]\]",
    ),
    "squeezed": (acting_by(lambda logits, memory: (discrete(logits.squeeze()), memory)), "a batch of 1"),
    "another kind of action": (
        acting_by(lambda logits, memory: (ActionDistribution(Gaussian(logits, logits), []), memory)),
        "shape of its mean",
    ),
    "a fault in play": (
        acting_by(lambda logits, memory: (discrete(logits * torch.ones(2, 2)[: len(logits)]), memory)),
        r"Own.forward failed with RuntimeError at .*test_extending.py",
    ),
    "no super in the policy": (
        changed(build_policy=classmethod(lambda *_: changed(Policy, __init__=torch.nn.Module.__init__)())),
        r"must begin with super\(\).__init__\(spec",
    ),
    "a new policy": (changed(__init__=start_with_another_policy), "return it from build_policy"),
    "a new policy later": (changed(update=replace_policy), "Mine replaces self.policy"),
    "one tensor of observations": (
        changed(update=lambda self, batch, _: self.policy.inputs(batch.observations[0])),
        r"test_extending.py, line \d+: observations must be a list",
    ),
    "flat terms": (
        changed(update=lambda _, batch, step: batch.discounted_sum(batch.rewards[:, 0])),
        r"test_extending.py, line \d+: discounted_sum takes .* \[32, 1\], not \[32\]",
    ),
}


@pytest.mark.parametrize(("algorithm", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_of_a_first_attempt_is_named(train, algorithm, message):
    with pytest.raises(SparringError, match=message):
        train(Patience, bare(100, trainer_type=algorithm))


def test_a_class_that_has_broken_since_training_is_named_when_its_checkpoint_is_played(train):
    algorithm = acting_by(lambda logits, memory: (discrete(logits), memory))
    result = train(Patience, bare(16, trainer_type=algorithm))
    algorithm.build_policy = classmethod(lambda _, spec, settings: settings.hyperparameters.gone)

    with pytest.raises(SparringError, match=r"Mine failed with AttributeError at .*test_extending.py"):
        score(result.folder, Patience)


def test_a_signal_or_body_that_skips_its_base_class_init_is_told_so(train):
    signal = changed(RewardSignal, __init__=lambda *_: None, reward=lambda _, batch: batch.reward)
    body = changed(torch.nn.Module, __init__=lambda *_: None)

    with pytest.raises(SparringError, match=r"reward_signals.own: .* must begin by calling super"):
        train(Patience, bare(100, reward_signals={"extrinsic": {}, "own": {"module": signal}}))
    with pytest.raises(SparringError, match=r"network body .* must begin by calling super"):
        train(Patience, bare(100, network_settings={"body": body}), force=True)


def test_a_network_that_no_optimiser_holds_is_warned_of(train, caplog):
    class Auxiliary(PPO):
        def __init__(self, policy, settings, rng):
            super().__init__(policy, settings, rng)
            self.forgotten = torch.nn.Linear(1, 1)
            self.target = torch.nn.Linear(1, 1).requires_grad_(False)

    train(Patience, bare(16, trainer_type=Auxiliary))

    (warning,) = (message for message in caplog.messages if "No optimiser" in message)
    assert "Auxiliary holds the weights of its 'forgotten'" in warning
