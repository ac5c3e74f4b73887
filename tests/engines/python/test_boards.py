"""Boards, from a Python game's space to the planes that a network reads."""

import logging
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pettingzoo
import pytest
import torch
import yaml
from gymnasium import spaces

import sparring
from sparring.config.network import NetworkSettings
from sparring.engines.python.codec import Codec
from sparring.export.model import export_policy
from sparring.export.unity import SAFE_OPERATORS
from sparring.nets.boards import BoardPlanes
from sparring.nets.policy import Policy

# Tic-tac-toe, as it was stored when a sensor could not say that it is a board. Never make it again.
FLAT_RUN = Path(__file__).with_name("flat_board_run")
CONVOLVING = NetworkSettings(convolve_boards=True, normalize=True, hidden_units=8)
MOVES = spaces.Discrete(3)


def planes_of(space):
    """A sample of the space, and the [planes, height, width] that a policy's image encoder gets for it."""
    space.seed(0)
    codec, sample = Codec("Game", space, MOVES), space.sample()
    policy, columns = Policy(codec.spec, CONVOLVING), codec.observer.from_rows([sample, space.sample()])
    policy.inputs.observe(columns, np.arange(2))
    (values,) = policy.inputs([torch.from_numpy(column) for column in columns])
    (reader,) = (module for module in policy.modules() if isinstance(module, BoardPlanes))
    return sample, reader(values)[0].numpy()


def channels_last(values):
    return np.moveaxis(values, -1, 0)


@pytest.mark.parametrize(
    ("space", "planes"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), channels_last),
        (spaces.Box(0, 1, (10, 10, 10), bool), channels_last),
        (spaces.Box(0, 1, (3, 3, 2), np.int8), channels_last),
        (spaces.Box(0, 1, (6, 7, 2), np.int8), channels_last),
        (spaces.Box(0, 1, (8, 8, 111), bool), channels_last),
        (spaces.Box(0, 1, (2, 6, 7)), list),
        (spaces.Box(0, 1, (17, 9, 9), bool), list),
        (spaces.MultiBinary([4, 5]), lambda x: [x]),
        (spaces.Box(0, 1, (2, 5, 6, 3), bool), lambda x: [*channels_last(x[0]), *channels_last(x[1])]),
        (spaces.Box(-1, 1, (6, 7), np.int8), lambda x: [x, x == -1, x == 1]),
        (spaces.Box(0, 3, (4, 5), np.int64), lambda x: [np.log2(1 + x), x == 1, x == 2, x == 3]),
        (spaces.Box(-99, 99, (4, 5)), lambda x: [np.sign(x) * np.log2(1 + abs(x))]),
        (
            spaces.MultiDiscrete(np.full((4, 5), 3), start=np.full((4, 5), 7)),
            lambda x: [x == 7, x == 8, x == 9],
        ),
        (
            spaces.MultiDiscrete(np.tile([1, 2], (4, 5, 1))),
            lambda x: [x[..., 0] == 0, x[..., 1] == 0, x[..., 1] == 1],
        ),
    ],
    ids=lambda each: f"{type(each).__name__}{each.shape}" if isinstance(each, spaces.Space) else "",
)
def test_each_cell_of_a_board_keeps_its_place_in_the_planes(space, planes):
    sample, found = planes_of(space)

    np.testing.assert_allclose(found, np.array(planes(sample), np.float32), atol=1e-5)


def test_the_small_numbers_of_a_small_byte_image_get_a_plane_each():
    sample, found = planes_of(spaces.Box(0, 255, (7, 7, 3), np.uint8))

    wanted = [[np.log2(1.0 + x), *(x == code for code in range(1, 16))] for x in channels_last(sample)]
    assert 0 < (sample < 16).mean() < 1
    np.testing.assert_allclose(found, np.concatenate(wanted), atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (9,)),
        spaces.Box(0, 1, (2, 9)),
        spaces.Box(-np.inf, np.inf, (4, 17)),
        spaces.Box(0, np.tile(np.float32([1, 1, 8]), (4, 1))),
        spaces.MultiDiscrete(np.tile([2, 3, 4], (3, 1))),
        spaces.Box(0, 255, (20, 20, 3), np.uint8),
        spaces.Box(0, 1, (20, 20, 3)),
    ],
    ids=lambda space: f"{type(space).__name__}{space.shape}",
)
def test_vectors_stacked_vectors_and_pictures_are_not_boards(space):
    assert Codec("Game", space, MOVES).spec.sensors[0].board is None


def test_boards_export_as_convolutions_in_the_operators_of_unitys_own_models():
    space = spaces.Dict(
        codes=spaces.Box(0, 255, (7, 7, 3), np.uint8),
        small=spaces.Box(0, 1, (3, 3, 2), bool),
        large=spaces.Box(0, 4, (45, 50), np.int8),
    )

    model = onnx.load_from_string(export_policy(Policy(Codec("Game", space, MOVES).spec, CONVOLVING)))

    assert {"Conv"} < {node.op_type for node in model.graph.node} <= SAFE_OPERATORS


def test_a_users_encoder_gets_a_board_as_the_game_sends_it():
    class Encoder(torch.nn.Linear):
        def __init__(self, shape):
            super().__init__(*shape, 4)

    settings = NetworkSettings(convolve_boards=True, encoders={"observation": Encoder})
    policy = Policy(Codec("Game", spaces.MultiBinary([6, 7]), MOVES).spec, settings)

    assert [each.in_features for each in policy.modules() if isinstance(each, Encoder)] == [42]


class Mission(spaces.Space):
    def __init__(self):
        super().__init__(dtype=str)


class Spot(gymnasium.Env):
    """As in MiniGrid: codes in an image of bytes, and a mission. The code of the one full cell is the answer."""

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (3, 3, 1), np.uint8), mission=Mission())
    action_space = MOVES

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, image = self.np_random.integers(3), np.zeros((3, 3, 1), np.uint8)
        image[tuple(self.np_random.integers(3, size=2))] = 1 + self.answer
        self.seen = {"image": image, "mission": "name the code"}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.answer), True, False, {}


def test_codes_are_learned_and_the_mission_is_left_out(tmp_path, caplog):
    behavior = {
        "max_steps": 2400,
        "hyperparameters": {
            "batch_size": 64,
            "buffer_size": 128,
            "learning_rate": 3e-3,
            "learning_rate_schedule": "constant",
        },
        "network_settings": {"convolve_boards": True, "hidden_units": 16},
    }
    settings = {"env_settings": {"num_envs": 16}, "default_settings": behavior}

    run = sparring.train(Spot, settings, results_dir=tmp_path, seed=1, verbose=False)

    assert "'mission' of 'Spot' is text, which a network cannot read. It is left out." in caplog.messages
    for model in (run.folder, run.models["Spot"]):
        assert sparring.evaluate(model, Spot, deterministic=True, seed=2)["Spot"].mean_reward > 0.9


def test_a_run_on_a_flattened_board_still_plays_and_resumes(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sparring")
    run, game = (
        shutil.copytree(FLAT_RUN, tmp_path / "flat_board"),
        pettingzoo.make("aec", "classic/tictactoe-v3"),
    )
    game.reset()
    game.step(1)
    own_spaces = game.observation_space(game.agent_selection), game.action_space(game.agent_selection)
    settings = yaml.safe_load((run / "configuration.yaml").read_bytes())
    settings["default_settings"]["max_steps"] += 100

    def probabilities(model):
        return sparring.load(model, *own_spaces).probabilities(game.last()[0])

    np.testing.assert_allclose(probabilities(run), probabilities(run / "player.onnx"), atol=1e-6)
    assert sparring.evaluate(run, settings["env_settings"]["env_path"], episodes=2)["player"].episodes == 2
    resumed = sparring.train(None, settings, results_dir=tmp_path, resume=True, verbose=False)
    assert resumed.steps["player"] >= 300 and "Resuming player from step 202." in caplog.messages
    assert not [
        message for message in caplog.messages if "afresh" in message or "game has changed" in message
    ]
