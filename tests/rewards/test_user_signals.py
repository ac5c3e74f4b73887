import importlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.extend import Algorithm, RewardSignal, Transitions
from sparring.nets.policy import Policy
from sparring.rewards.streams import RewardStreams
from sparring.steps import TERMINATED, TRUNCATED
from tests.lives import HYBRID, RandomLives, collect, make_learner
from tests.tiny_games import Recall, quick_settings

EXAMPLES = Path(__file__).parents[2] / "examples/extending"


class Shaping(RewardSignal):
    """Fixed: the change of a potential."""

    def reward(self, batch):
        before, after = batch.observations[0][:, 0], batch.next_observations[0][:, 0]
        return self.settings.gamma * after * ~batch.terminated - before


class Tally(RewardSignal):
    """Keeps a buffer, and a dictionary that grows."""

    def __init__(self, spec, settings, rng):
        super().__init__(spec, settings, rng)
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.by_action = Counter()

    def observe(self, batch):
        self.seen += len(batch)
        self.by_action.update(batch.discrete[:, 0].tolist())

    def reward(self, batch):
        return self.seen / self.seen.expand(len(batch))  # NaN, were it asked before it has observed

    def get_extra_state(self):
        return self.by_action

    def set_extra_state(self, state):
        self.by_action = Counter(state)


class Learned(RewardSignal):
    """Its one weight heads for 1."""

    def __init__(self, spec, settings, rng):
        super().__init__(spec, settings, rng)
        self.level = nn.Parameter(torch.zeros(()))

    def reward(self, batch):
        return self.level.expand(len(batch))

    def loss(self, batch):
        return (self.level - 1).square(), {"Policy/Level": self.level}


@pytest.fixture(scope="module")
def table():
    return collect(make_learner(HYBRID)[1], RandomLives(HYBRID, 1, groups=2), 30)


def streams_of(**signals):
    settings = BehaviorSettings.model_validate({"reward_signals": signals})
    policy = Policy(HYBRID, settings.network_settings)
    return RewardStreams(settings.reward_signals, policy, np.random.default_rng(0))


def train(game, settings, folder, **options):
    return sparring.train(game, settings, results_dir=folder, seed=1, verbose=False, **options)


def saved_signals(result):
    (path,) = result.folder.glob("*/checkpoint.pt")
    return read_checkpoint(path).learner


def with_behavior(settings, **changes):
    return settings | {"default_settings": settings["default_settings"] | changes}


def test_the_example_opens_a_lock_that_stays_shut_without_its_bonus(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("reward_signal")
    lock, settings = example.CombinationLock, example.SETTINGS

    def score(model):
        return sparring.evaluate(model, lock, episodes=20, seed=1)["CombinationLock"].mean_reward

    plain = train(lock, with_behavior(settings, reward_signals={"extrinsic": {}}), tmp_path, run_id="plain")
    train(lock, with_behavior(settings, max_steps=3000), tmp_path)
    result = train(lock, settings, tmp_path, resume=True)

    assert score(plain.folder) == 0
    assert (
        min(score(result.folder), score(*sparring.export_onnx(result.folder, tmp_path / "lock.onnx"))) > 0.8
    )
    assert saved_signals(result)["novelty"]["model"]["visits"].sum() == pytest.approx(12_000, abs=300)


@pytest.mark.parametrize("algorithm", ["ppo", "poca", "sac", "a3c"])
def test_fixed_counting_and_learned_signals_train_and_resume_with_each_algorithm(algorithm, tmp_path, caplog):
    signals = {"shaping": Shaping, "tally": Tally, "learned": {"module": Learned, "learning_rate": 0.01}}
    settings = quick_settings(300, copies=4, trainer_type=algorithm, reward_signals=signals, summary_freq=300)
    own = {"a3c": {"workers": 1}, "sac": {"steps_per_update": 8}}.get(algorithm, {"buffer_size": 64})
    settings = with_behavior(settings, hyperparameters={"batch_size": 16, **own})

    first = saved_signals(train(Recall, settings, tmp_path))
    result = train(Recall, with_behavior(settings, max_steps=600), tmp_path, resume=True)

    last = saved_signals(result)
    assert 0 < first["learned"]["model"]["level"] < last["learned"]["model"]["level"]
    assert last["learned"]["optimizer"]["steps"] > 1.5 * first["learned"]["optimizer"]["steps"]
    assert 450 < last["tally"]["model"]["seen"] <= result.steps["Recall"]
    if algorithm != "a3c":  # Its workers share buffers, but no other state.
        assert sum(last["tally"]["model"]["_extra_state"].values()) == last["tally"]["model"]["seen"]
    logged = "".join(path.read_text(encoding="utf-8") for path in result.folder.rglob("metrics.jsonl"))
    assert all(json.dumps(tag) in logged for tag in ("Policy/Level", "Policy/Shaping Reward"))
    assert "afresh" not in caplog.text


def test_a_users_algorithm_is_paid_by_the_signals_and_trains_and_saves_them(tmp_path):
    paid = []

    class Watcher(Algorithm):
        def update(self, batch, step):
            paid.append(batch.rewards.mean(dim=0).tolist())
            return {}

    signals = {
        "tally": {"module": Tally, "strength": 3},
        "learned": {"module": Learned, "learning_rate": 0.25},
    }
    settings = {"default_settings": {"trainer_type": Watcher, "max_steps": 2600, "reward_signals": signals}}

    saved = saved_signals(train(Recall, settings | {"env_settings": {"num_envs": 16}}, tmp_path))

    np.testing.assert_allclose(paid, [[3, 0], [3, 0.25]], atol=1e-6)
    assert saved["tally"]["model"]["seen"] >= 2048 and saved["learned"]["optimizer"]["steps"] == 2


def test_a_batch_holds_each_actions_outcome(table):
    rows = table.transitions()
    after = table.successor[rows]

    batch = Transitions(table, rows, "cpu")

    np.testing.assert_array_equal(batch.observations[1], table.observations[1][rows])
    np.testing.assert_array_equal(batch.next_observations[1], table.observations[1][after])
    np.testing.assert_array_equal(batch.reward, table.reward[after] + table.group_reward[after])
    np.testing.assert_array_equal(
        batch.terminated * TERMINATED + batch.truncated * TRUNCATED, table.ending[after]
    )
    assert batch.terminated.any() and batch.truncated.any()


def test_a_fixed_signal_is_scaled_ends_with_the_episode_and_has_no_optimiser(table):
    streams, rows = (
        streams_of(extrinsic={}, own={"module": Shaping, "strength": 2, "gamma": 0.5}),
        table.transitions(),
    )

    rewards, discounts = streams.for_agents(table, rows)

    potential, after = table.observations[0][:, 0], table.successor[rows]
    goes_on = table.ending[after] != TERMINATED
    np.testing.assert_allclose(rewards[:, 1], potential[after] * goes_on - 2 * potential[rows], rtol=1e-6)
    np.testing.assert_array_equal(discounts[:, 1], 0.5 * goes_on)
    assert streams.learn(table, [rows]) == {} and not streams.optimizers


def test_the_sums_of_episodes_under_way_survive_a_resume():
    (_, collector), game = make_learner(HYBRID), RandomLives(HYBRID, 3)
    first, second = (collect(collector, game, 12) for _ in range(2))
    whole, resumed, forgetful = (streams_of(own=Tally) for _ in range(3))

    def report(streams, table):
        streams.observe(table, table.transitions())
        return streams.episode_rewards(table, streams.for_agents(table, table.transitions())[0])

    report(whole, first)
    resumed.load_rollout_state(whole.rollout_state())

    assert report(resumed, second) == report(whole, second) != report(forgetful, second)


def fail(*arguments):
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"__init__": lambda self: None}, r"Faulty\(spec, settings, rng\) failed with TypeError"),
        ({"observe": fail}, r"observe\(\) failed with KeyError at .*test_user_signals.py, line \d+: 'oops'"),
        ({"reward": fail}, r"reward\(\) failed with KeyError"),
        ({"reward": lambda self, batch: torch.ones(len(batch), 1)}, r"reward\(\) returned shape \[\d+, 1\]"),
        ({"reward": lambda self, batch: 1.0}, r"reward\(\) returned a float"),
        ({"reward": lambda self, batch: batch.reward.log()}, r"reward\(\) returned nan for \d+ of \d+"),
        ({"loss": RewardSignal.loss}, r"loss\(\) failed .* trainable parameters but no loss"),
        ({"loss": lambda self, batch: self.level}, r"loss\(\) must return a pair"),
        ({"loss": lambda self, batch: (self.reward(batch), {})}, r"loss\(\) returned shape \[\d+\]"),
        (
            {"loss": lambda self, batch: (self.level.sqrt(), {})},
            r"loss\(\) or its gradient has never been finite",
        ),
    ],
)
def test_a_faulty_signal_is_named_with_its_fault(table, methods, message):
    rows = table.transitions()

    with pytest.raises(ConfigError, match=rf"^reward_signals\.own: {message}"):
        streams = streams_of(own=type("Faulty", (Learned,), methods))
        streams.observe(table, rows)
        streams.for_agents(table, rows)
        streams.learn(table, [rows] * 3)


def test_a_signal_that_fails_in_mid_run_leaves_a_checkpoint_to_resume_from(tmp_path):
    class Fragile(Tally):
        def reward(self, batch):
            return torch.ones(len(batch)) / (self.seen < 600)

    with pytest.raises(ConfigError, match=r"reward_signals\.own: reward\(\) returned inf"):
        train(Recall, quick_settings(2000, reward_signals={"own": Fragile}), tmp_path)

    (path,) = tmp_path.glob("*/Recall/checkpoint.pt")
    assert read_checkpoint(path).step >= 600
