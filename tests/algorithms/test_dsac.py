"""DSAC: its mathematics, what it takes from play, and tiny games that it cannot solve without each part."""

import gymnasium
import numpy as np
import pytest
import torch

import sparring
from sparring.algorithms import dsac
from sparring.algorithms.novelty import novelty
from sparring.algorithms.return_scale import ReturnScale
from sparring.config.behavior import BehaviorSettings
from sparring.fast.choose import build_algorithm
from sparring.ops.atoms import mean_return, project
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, TRUNCATED
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.fast.test_fused_dsac import episodes
from tests.lives import make_learner, random_steps
from tests.scripted_demos import record_script
from tests.tiny_games import Aim, Patience, Recall, Spot, recall_script, unit_box

SPEC = BehaviorSpec((Sensor("state", (3,)),), 1, (3,))


def settings(max_steps, network=None, *, steps_per_update=2, copies=8, **behavior):
    hyper = {"compute_ms": 1000, "steps_per_update": steps_per_update, "batch_size": 32, "tau": 0.1}
    behavior |= {
        "trainer_type": "dsac",
        "max_steps": max_steps,
        "hyperparameters": hyper | {"buffer_init_steps": 100, "buffer_size": 5000, "learning_rate": 0.005},
        "network_settings": {"hidden_units": 32, "normalize": True, **(network or {})},
    }
    return {"env_settings": {"num_envs": copies}, "default_settings": behavior}


def built(**behavior):
    own = BehaviorSettings.model_validate({"trainer_type": "dsac", **behavior})
    algorithm = build_algorithm(SPEC, own, np.random.default_rng(0), device="cpu")
    algorithm.replay.allocate()
    return algorithm


@pytest.fixture
def score(tmp_path):
    """Train, then score the exported model."""

    def train_and_score(game, config):
        result = sparring.train(game, config, results_dir=tmp_path, seed=1, force=True, verbose=False)
        (model,) = result.models.values()
        (found,) = sparring.evaluate(model, game, config, episodes=100, deterministic=True, seed=2).values()
        return found.mean_reward

    return train_and_score


def test_a_projection_shares_each_atom_between_its_neighbours():
    torch.manual_seed(0)
    probabilities, atoms = torch.randn(50, 9).softmax(dim=1), np.linspace(-1, 1, 9)
    rewards, discounts = torch.randn(50) / 2, torch.rand(50) * (torch.rand(50) > 0.2)
    moved = (rewards[:, None].numpy() + discounts[:, None].numpy() * atoms).clip(-1, 1)
    nearness = (1 - np.abs(moved[:, :, None] - atoms) / 0.25).clip(min=0)

    projected = project(probabilities, rewards, discounts)

    np.testing.assert_allclose(projected, np.einsum("nz,nzy->ny", probabilities, nearness), atol=1e-6)
    np.testing.assert_allclose(mean_return(projected), (probabilities.numpy() * moved).sum(axis=1), atol=1e-6)


@pytest.mark.parametrize(("limit", "discount"), [(20, 0.95), (250, 0.98), (2000, 0.99)])
def test_the_discount_follows_the_time_limit_and_the_unit_the_largest_return(limit, discount):
    table, scale = episodes(SPEC, 0, count=1, length=limit + 1), ReturnScale(0.99)
    table.ending[-1] = TRUNCATED

    scale.observe(table, np.full(limit, -3.0))

    assert scale.discount == pytest.approx(discount)
    assert scale.unit == pytest.approx(1.2 * 3 * (1 - 0.99**limit) / 0.01)


@pytest.mark.parametrize("drained_before", [True, False])
def test_episodes_that_a_restart_cuts_off_do_not_pass_for_a_time_limit(drained_before):
    collector, scale = make_learner(SPEC)[1], ReturnScale(0.99)

    def play(exchanges):
        for _ in range(exchanges):
            collector.act(random_steps(SPEC, np.random.default_rng(0), range(1)))

    def observe():
        table = collector.drain()
        scale.observe(table, np.ones(len(table.transitions())))

    play(30)
    if drained_before:
        observe()
    collector.forget(None)
    play(3 if drained_before else 60)  # Otherwise a longer episode shows it.
    observe()

    assert scale.discount == 0.99


@pytest.mark.parametrize(
    ("usual", "last", "is_race"), [(-1, 0, True), (-1, 5, False), (0, -1, False), (1, -1, False)]
)
def test_a_race_is_a_game_that_charges_along_the_way_and_never_pays(usual, last, is_race):
    table, scale = episodes(SPEC, 0, count=1, length=6), ReturnScale(0.99)
    table.ending[-1] = TERMINATED

    scale.observe(table, np.array([usual] * 4 + [last], float))

    assert scale.is_race == is_race


def test_noise_is_held_only_while_the_game_keeps_paying():
    algorithm, table = built(), episodes(SPEC, 0, count=1, length=6)
    table.ending[-1] = TRUNCATED

    def holds_after(tables, reward):
        for _ in range(tables):
            algorithm.scale.observe(table, np.array([0, 0, 0, 0, reward], float))
        return algorithm.holds_noise()

    stages = [(9, 1), (1, 1), (199, 0), (1, 0), (1, 1)]
    assert [holds_after(*stage) for stage in stages] == [False, True, True, False, True]


def test_the_traces_at_a_time_limit_are_those_that_the_agent_would_have_had():
    algorithm = built(network_settings={"memory": {}})
    traces = algorithm.policy.body.memory
    table = episodes(SPEC, traces.size, count=2, length=5)

    algorithm.train_on(table, 0)

    rows, (ends,) = algorithm.replay.rows, (table.ending != DECIDING).nonzero()
    before = (torch.from_numpy(column[ends - 1]) for column in (rows.observations[0], rows.memory))
    np.testing.assert_array_equal(rows.memory[ends], traces.after(*before))


def test_more_computing_buys_more_updates_up_to_a_limit():
    paces = [
        built(hyperparameters={"compute_ms": ms}).hyperparameters.steps_per_update for ms in (1, 2, 1000)
    ]

    assert paces == [pytest.approx(2 * paces[1]), paces[1], 0.25]


def test_it_bootstraps_through_a_time_limit_and_not_through_an_ending(score):
    assert score(Patience, settings(800)) == pytest.approx(0.4)
    assert score(lambda: Patience(limit_is_an_ending=True), settings(800)) == 1


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_continuous_actions_are_learned_from_rewards_of_any_size(score, size):
    def game():
        return gymnasium.wrappers.TransformReward(Aim(), lambda reward: reward * size)

    assert score(game, settings(1500)) > 0.9 * size


def test_traces_recall_a_cue(score):
    assert score(Recall, settings(1500, {"memory": {}})) > 0.95
    assert score(Recall, settings(1500)) < 0.65


class Flash(Spot):
    """The patch shows once, and its side is asked for two steps later."""

    def reset(self, *, seed=None, options=None):
        self.left = 2
        return super().reset(seed=seed)

    def step(self, action):
        self.left -= 1
        ended = self.left < 0
        return np.zeros_like(self.pixels), float(ended and action == self.side), ended, False, {}


def test_an_lstm_recalls_what_a_camera_has_seen(score):
    memory = {"memory": {"memory_size": 16, "sequence_length": 4}}

    assert score(Flash, settings(1200, memory, steps_per_update=4)) > 0.95


def test_novelty_is_the_distance_to_the_nearest_other_row_whatever_the_units():
    rng = np.random.default_rng(0)
    table, rows = rng.normal(size=(30, 3)).astype(np.float32), rng.permutation(30)[:12]
    scaled = (table[rows] - table[rows].mean(axis=0)) / table[rows].std(axis=0)
    nearest = np.array([sorted(np.linalg.norm(scaled - row, axis=1))[1] for row in scaled])

    found = novelty([table[:, :1] * 1000, table[:, 1:] + 5, table[:, :0]], rows)

    np.testing.assert_allclose(found, nearest / nearest.mean() - 1, atol=1e-3)


class FarGoal(gymnasium.Env):
    """Each step to the right costs a little, and the twentieth in a row pays."""

    observation_space, action_space = unit_box(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.age = (self.place + 1) * int(action), self.age + 1
        found = self.place == 20
        return np.float32([self.place / 20]), found - 0.01 * action, found, self.age == 40, {}


@pytest.mark.parametrize("searches", [True, False])
def test_only_novelty_finds_a_far_goal(score, monkeypatch, searches):
    if not searches:
        monkeypatch.setattr(dsac, "_NOVELTY_WEIGHT", 0.0)

    assert (score(FarGoal, settings(4000, steps_per_update=4)) > 0.5) == searches


class KeepStill(gymnasium.Env):
    """It shows nothing, and pays once one of its four actions has been taken sixteen times in a row."""

    observation_space, action_space = unit_box(1), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.streak = self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.streak, self.age = (self.streak + 1) * (action == 2), self.age + 1
        rests = self.streak == 16
        return np.zeros(1, np.float32), float(rests), rests or self.age == 24, False, {}


@pytest.mark.parametrize("holds", [True, False])
def test_only_held_noise_finds_what_a_long_repetition_pays(score, monkeypatch, holds):
    if not holds:
        monkeypatch.setattr(dsac.DSAC, "holds_noise", lambda _: False)

    assert (score(KeepStill, settings(3000, steps_per_update=4)) > 0.5) == holds


@pytest.mark.parametrize(("scene", "steps", "pace"), [("choose", 4000, 2), ("camera", 1500, 4)])
def test_unity_games_are_learned_over_grpc(score, tmp_path, scene, steps, pace):
    """`choose` has hybrid masked actions and agents that come and go; `camera` needs a PNG, entities and a goal."""
    config = settings(steps, steps_per_update=pace)
    config["env_settings"] = {
        "base_port": free_ports(),
        "env_args": ["--scene", scene, "--agents", "16"],
    }

    assert score(write_player(tmp_path), config) > 0.9


def test_cloning_alone_teaches_a_cue_that_needs_memory(score, tmp_path):
    cloning = {"demo_path": record_script(tmp_path / "a.demo", Recall, recall_script)}
    unpaid = {"extrinsic": {"strength": 0}}

    assert (
        score(Recall, settings(500, {"memory": {}}, behavioral_cloning=cloning, reward_signals=unpaid)) > 0.95
    )


def test_gail_alone_teaches_the_demonstrated_action(score, tmp_path):
    demo = record_script(tmp_path / "a.demo", Patience, lambda seen: ([], [1]))
    gail = {
        "demo_path": demo,
        "use_actions": True,
        "learning_rate": 0.01,
        "network_settings": {"hidden_units": 16},
    }

    found = score(lambda: Patience(limit_is_an_ending=True), settings(600, reward_signals={"gail": gail}))

    assert found == pytest.approx(0.4)  # The game pays more for the other action.
