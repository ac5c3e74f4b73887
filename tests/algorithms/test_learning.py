"""Whole runs on tiny games: each feature is shown to learn, and its absence not to."""

import json
from pathlib import Path

import gymnasium
import pytest
import torch

import sparring
from sparring.config.games import engine_of
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.scripted_demos import record_script
from tests.tiny_games import Aim, Patience, Recall, Spot, quick_settings, recall_script


@pytest.fixture
def score(tmp_path):
    """Train, then score the exported model: what a user would ship."""

    def train_and_score(game, settings, deterministic=True):
        result = sparring.train(game, settings, results_dir=tmp_path, seed=1, force=True, verbose=False)
        (model,) = result.models.values()
        (found,) = sparring.evaluate(
            model, game, settings, episodes=200, deterministic=deterministic, seed=2
        ).values()
        return found.mean_reward

    return train_and_score


def test_a_time_limit_is_bootstrapped_and_a_true_ending_is_not(score):
    settings = quick_settings(8000, reward_signals={"extrinsic": {"gamma": 0.9}})

    assert score(Patience, settings) == pytest.approx(0.4)
    assert score(lambda: Patience(limit_is_an_ending=True), settings) == 1


@pytest.mark.parametrize("hyperparameters", [{}, {"shared_critic": True}, {"clip_value_loss": True}], ids=str)
def test_continuous_actions_are_learned_from_normalised_observations(score, hyperparameters):
    assert (
        score(Aim, quick_settings(8000, hyperparameters=hyperparameters, network={"normalize": True})) > 0.9
    )


def test_the_same_observations_are_useless_without_normalisation(score):
    assert score(Aim, quick_settings(8000)) < 0.6


@pytest.mark.parametrize("shared", [False, True])
def test_memory_recalls_a_cue_across_horizon_cuts(score, shared):
    memory = {"memory": {"sequence_length": 8, "memory_size": 16}}
    settings = quick_settings(
        10_000, hyperparameters={"shared_critic": shared}, network=memory, time_horizon=3
    )

    assert score(Recall, settings) > 0.95


def test_without_memory_the_cue_is_lost(score):
    assert score(Recall, quick_settings(10_000)) < 0.65


@pytest.mark.parametrize("encoder", ["simple", "nature_cnn", "resnet", "match3", "fully_connected"])
def test_each_image_encoder_learns_to_see(score, encoder):
    def game():
        # These two are meant for small boards, and costly on anything else.
        small = encoder in ("resnet", "match3")
        return _Shrunk(Spot(), 2 if encoder == "resnet" else 4) if small else Spot()

    hyperparameters = {"batch_size": 32, "buffer_size": 128, "learning_rate": 1e-3, "shared_critic": True}

    assert (
        score(
            game, quick_settings(1000, hyperparameters=hyperparameters, network={"vis_encode_type": encoder})
        )
        > 0.9
    )


class _Shrunk(gymnasium.ObservationWrapper):
    def __init__(self, game, factor):
        super().__init__(game)
        self.factor = factor
        self.observation_space = gymnasium.spaces.Box(0, 255, (36 // factor, 40 // factor, 3), "uint8")

    def observation(self, pixels):
        return pixels[:: self.factor, :: self.factor]


class Recentre(torch.nn.Module):
    """A user's encoder that knows where `Aim`'s observations lie."""

    def __init__(self, shape, centre):
        super().__init__()
        self.centre, self.layer = centre, torch.nn.Linear(shape[0], 8)

    def forward(self, values):
        return self.layer(values - self.centre).tanh()


def test_a_custom_encoder_trains_and_exports(score):
    encoders = {"observation": {"module": f"{__name__}:Recentre", "arguments": {"centre": 1800}}}

    assert score(Aim, quick_settings(6000, network={"encoders": encoders})) > 0.85


@pytest.mark.parametrize(
    ("scene", "steps", "players", "agents"), [("choose", 10_000, 2, 32), ("camera", 3000, 1, 16)]
)
def test_unity_games_are_learned_over_grpc(score, tmp_path, scene, steps, players, agents):
    """`choose` has hybrid masked actions and agents that come and go; `camera` needs a PNG, entities and a goal."""
    settings = quick_settings(steps, hyperparameters={"learning_rate": 2e-3})
    arguments = ["--scene", scene, "--agents", str(agents)]
    settings["env_settings"] = {"num_envs": players, "base_port": free_ports(players), "env_args": arguments}

    assert score(write_player(tmp_path), settings) > 0.9


def sac_settings(max_steps, network=None, **hyperparameters):
    hyperparameters = {
        "buffer_size": 5000,
        "steps_per_update": 8,
        "init_entcoef": 0.05,
        "tau": 0.1,
        **hyperparameters,
    }
    signals = {"extrinsic": {"gamma": 0.9}}
    return quick_settings(
        max_steps,
        trainer_type="sac",
        hyperparameters=hyperparameters,
        network=network,
        reward_signals=signals,
    )


def test_sac_bootstraps_through_a_time_limit_and_not_through_an_ending(score):
    assert score(Patience, sac_settings(1500)) == pytest.approx(0.4)
    assert score(lambda: Patience(limit_is_an_ending=True), sac_settings(1500)) == 1


def test_sac_with_a_high_coefficient_walks_to_a_goal_and_does_not_dither(score):
    settings = sac_settings(3000, init_entcoef=1.0, steps_per_update=4)

    assert score("builtin:Basic", settings | {"env_settings": {}}, deterministic=False) > 0.9


def test_sac_learns_continuous_actions(score):
    assert score(Aim, sac_settings(4000, {"normalize": True})) > 0.9


@pytest.mark.parametrize("n_step", [1, 3])
def test_sac_learns_to_remember(score, n_step):
    memory = {"memory": {"sequence_length": 8, "memory_size": 16}}

    assert score(Recall, sac_settings(3000, memory, n_step=n_step, steps_per_update=16)) > 0.95


@pytest.mark.parametrize("trainer", ["sac", "poca"])
def test_the_other_trainers_learn_masked_hybrid_actions_over_grpc(score, tmp_path, trainer):
    settings = sac_settings(3000) if trainer == "sac" else quick_settings(8000, trainer_type=trainer)
    settings["env_settings"] = {
        "base_port": free_ports(),
        "env_args": ["--scene", "choose", "--agents", "32"],
    }

    assert score(write_player(tmp_path), settings) > 0.9


def test_poca_learns_to_remember(score):
    memory = {"memory": {"sequence_length": 8, "memory_size": 16}}

    assert score(Recall, quick_settings(8000, trainer_type="poca", network=memory)) > 0.95


@pytest.mark.parametrize(("trainer", "solved"), [("poca", True), ("ppo", False)])
def test_only_poca_learns_that_a_member_must_leave_before_the_team_is_paid(tmp_path, trainer, solved):
    settings = engine_of("builtin:Drawbridge").default_config()
    settings["behaviors"]["Drawbridge"] |= {"trainer_type": trainer, "max_steps": 20_000}

    result = sparring.train("builtin:Drawbridge", settings, results_dir=tmp_path, seed=1, verbose=False)

    paid = sparring.evaluate(result.folder, "builtin:Drawbridge", episodes=300, seed=2)["Drawbridge"]
    crossings = paid.mean_group_reward * 3 / 2  # Two of the three are still there to be paid.
    assert crossings > 0.95 if solved else crossings < 0.5


def test_self_play_at_sumo_comes_to_beat_its_first_snapshot(tmp_path):
    settings = engine_of("builtin:Sumo").default_config()
    settings["behaviors"]["Sumo"] |= {
        "max_steps": 50_000,
        "self_play": {"save_steps": 10**6, "swap_steps": 2000},
    }

    result = sparring.train("builtin:Sumo", settings, results_dir=tmp_path, seed=1, verbose=False)

    status = json.loads((result.folder / "run_logs/training_status.json").read_bytes())["Sumo"]
    assert status["snapshots"][0]["win_rate"] > 0.7 and status["elo"] > 1300


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_cloning_alone_teaches_a_cue_that_needs_memory(score, tmp_path, trainer):
    memory = {"memory": {"sequence_length": 8, "memory_size": 16}}
    settings = (
        sac_settings(300, memory, steps_per_update=32)
        if trainer == "sac"
        else quick_settings(2500, network=memory)
    )
    settings["default_settings"] |= {
        "reward_signals": {"extrinsic": {"strength": 0}},
        "behavioral_cloning": {"demo_path": record_script(tmp_path / "a.demo", Recall, recall_script)},
    }

    assert score(Recall, settings) > 0.95


@pytest.mark.parametrize("vail", [False, True])
def test_gail_alone_teaches_the_demonstrated_continuous_action(score, tmp_path, vail):
    demos = record_script(tmp_path / "a.demo", Aim, lambda seen: ((seen[0] - 1800) / 2, []), episodes=200)
    network = {"normalize": True, "hidden_units": 32}
    gail = {"demo_path": demos, "use_actions": True, "use_vail": vail, "network_settings": network}

    settings = quick_settings(8000, network=network, reward_signals={"gail": gail | {"learning_rate": 3e-3}})

    assert score(Aim, settings) > 0.8


@pytest.mark.parametrize(("config", "solved"), [(None, True), ("maze-rnd", True), ("maze-plain", False)])
def test_curiosity_and_rnd_solve_a_maze_that_plain_ppo_does_not(tmp_path, config, solved):
    settings = config and Path(__file__).parents[2] / "examples" / f"{config}.yaml"
    rewards = []

    def stop_once_solved(summary):
        rewards.append(summary.metrics["Environment/Cumulative Reward"])
        if len(rewards) > 1 and min(rewards[-2:]) > 0.9:
            summary.stop()

    sparring.train(
        "builtin:Maze", settings, results_dir=tmp_path, seed=1, verbose=False, callbacks=[stop_once_solved]
    )

    assert min(rewards[-2:]) > 0.9 if solved else rewards[-1] < 0.1
