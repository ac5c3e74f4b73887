"""On a game that can be saved, a stop and a resume change nothing. On any other, the log says why they do."""

import logging

import numpy as np
import pytest
import torch

import sparring
from sparring.checkpoints import exact_resume
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.exact_resume import _changes
from sparring.config.load import load_settings
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, Report, Steps

CONSTANT = {"batch_size": 32, "learning_rate_schedule": "constant"}
ON_POLICY = CONSTANT | {"buffer_size": 128, "num_epoch": 1}
MEMORY = {"hidden_units": 8, "normalize": True, "memory": {"sequence_length": 4, "memory_size": 4}}
SAC = CONSTANT | {"buffer_size": 300, "steps_per_update": 50}
LESSONS = [
    {
        "name": "a",
        "value": 2,
        "completion_criteria": {"behavior": "Drawbridge", "min_lesson_length": 40, "threshold": -1},
    },
    {
        "name": "b",
        "value": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 2, "max_value": 4}},
    },
]
TUNED = "normalize_values", "steady_advantages", "growing_updates", "vtrace"
RUNS = {
    "ppo": ("builtin:3DBall", {}, {}),
    "the tuned preset's parts": (
        "builtin:3DBall",
        {"hyperparameters": ON_POLICY | dict.fromkeys(TUNED, True)},
        {},
    ),
    "memory and curiosity": (
        "builtin:3DBallHard",
        {"network_settings": MEMORY, "reward_signals": {"extrinsic": {}, "curiosity": {}}},
        {},
    ),
    "poca and a curriculum": (
        "builtin:Drawbridge",
        {"trainer_type": "poca"},
        {"reach": {"curriculum": LESSONS}},
    ),
    "self-play": (
        "builtin:Sumo",
        {"self_play": {"save_steps": 100, "swap_steps": 150, "team_change": 300}},
        {},
    ),
    "sac": (
        "builtin:3DBall",
        {"trainer_type": "sac", "hyperparameters": SAC | {"save_replay_buffer": True}},
        {},
    ),
}
GO_ON = "The episodes that were under way go on."


class Walkers:
    """A user's game: four agents walk from random places until they are off a line."""

    def __init__(self):
        self.behaviors = {"Walker": BehaviorSpec((Sensor("place", (1,)),), continuous=1)}
        self.rng = np.random.default_rng(0)

    def set_parameters(self, parameters):
        pass

    def reset(self):
        self.place = self.rng.uniform(-1, 1, (4, 1))
        return Report({"Walker": self.rows(np.arange(4), DECIDING)})

    def step(self, actions):
        self.place += 0.3 * actions["Walker"].continuous
        (off,) = (abs(self.place[:, 0]) > 1).nonzero()
        endings = self.rows(off, TERMINATED)
        self.place[off] = self.rng.uniform(-1, 1, (len(off), 1))
        return Report({"Walker": Steps.join([endings, self.rows(np.arange(4), DECIDING)])})

    def rows(self, agents, ending):
        seen, count = self.place[agents].astype(np.float32), len(agents)
        return Steps.solo(
            agents, [seen], seen[:, 0], np.full(count, ending, np.int8), np.ones((count, 0), bool)
        )

    def close(self):
        pass


class SavedWalkers(Walkers):
    def state_dict(self):
        return {"place": self.place, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.place, self.rng.bit_generator.state = state["place"], state["rng"]


class LateWalkers(SavedWalkers):
    """It knows its behavior only once it has begun."""

    def __init__(self):
        super().__init__()
        self.declared, self.behaviors = self.behaviors, {}

    def reset(self):
        self.behaviors = self.declared
        return super().reset()

    def load_state_dict(self, state):
        self.behaviors = self.declared
        super().load_state_dict(state)


class RewrittenWalkers(SavedWalkers):
    def load_state_dict(self, state):
        self.speed = state["speed"]


class CarelessWalkers(SavedWalkers):
    def state_dict(self):
        return {"rng": self.rng}


@pytest.fixture(autouse=True)
def informed(caplog):
    caplog.set_level(logging.INFO, "sparring")


def train(folder, game, behavior, parameters, max_steps, **options):
    small = {"max_steps": max_steps, "hyperparameters": ON_POLICY, "network_settings": {"hidden_units": 8}}
    settings = {"default_settings": small | behavior, "environment_parameters": parameters}
    result = sparring.train(game, settings, results_dir=folder, verbose=False, **options)
    return sorted(result.folder.glob("*/checkpoint.pt"))


def assert_same(one, other):
    for paths in zip(one, other, strict=True):
        ours, theirs = map(read_checkpoint, paths)
        assert (ours.step, ours.seed, ours.lessons) == (theirs.step, theirs.seed, theirs.lessons)
        torch.testing.assert_close(
            [ours.policy, ours.learner], [theirs.policy, theirs.learner], rtol=0, atol=0
        )


def why_new_episodes(caplog):
    (line,) = (message for message in caplog.messages if message.startswith("New episodes begin"))
    assert GO_ON not in caplog.messages
    return line


@pytest.mark.parametrize("name", RUNS)
def test_stopping_and_resuming_gives_the_bytes_of_not_stopping(tmp_path, name, caplog):
    straight = train(tmp_path / "straight", *RUNS[name], max_steps=1400, seed=3)
    train(tmp_path, *RUNS[name], max_steps=500, seed=3)
    assert "under way" not in caplog.text

    resumed = train(tmp_path, *RUNS[name], max_steps=1400, resume=True)

    assert_same(resumed, straight)
    assert resumed[0].read_bytes() == straight[0].read_bytes() and GO_ON in caplog.messages


@pytest.mark.long
def test_ctrl_c_and_resuming_gives_the_weights_of_not_stopping_for_two_behaviors(tmp_path):
    network = {"hidden_units": 8, "convolutions": [{"channels": 2, "size": 1}]}
    run = "builtin:MoveToBeacon", {"network_settings": network, "summary_freq": 170}, {}
    straight = train(tmp_path / "straight", *run, max_steps=400, seed=3)

    def interrupt(summary):
        raise KeyboardInterrupt

    stopped = train(tmp_path, *run, max_steps=400, seed=3, callbacks=[interrupt])
    assert read_checkpoint(stopped[0]).step < 200

    assert_same(train(tmp_path, *run, max_steps=400, resume=True), straight)


@pytest.mark.parametrize("game", [SavedWalkers, LateWalkers])
def test_a_users_game_with_a_state_resumes_exactly(tmp_path, game):
    straight = train(tmp_path / "straight", game(), {}, {}, max_steps=500, seed=3)
    train(tmp_path, game(), {}, {}, max_steps=200, seed=3)

    assert_same(train(tmp_path, game(), {}, {}, max_steps=500, resume=True), straight)


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        (Walkers, Walkers, "cannot be saved"),
        (Walkers, SavedWalkers, "not saved between two steps"),
        (SavedWalkers, RewrittenWalkers, "KeyError: 'speed'"),
        (CarelessWalkers, CarelessWalkers, "['rng'] is of the type Generator"),
    ],
)
def test_a_users_game_whose_state_cannot_be_had_begins_new_episodes_and_says_why(
    tmp_path, caplog, first, second, why
):
    train(tmp_path, first(), {}, {}, max_steps=200, seed=3)

    (saved,) = train(tmp_path, second(), {}, {}, max_steps=400, resume=True)

    assert read_checkpoint(saved).step > 400 and why in why_new_episodes(caplog)


def test_a_state_that_fails_to_load_leaves_nothing_of_itself_behind(tmp_path):
    ends = []
    for game in (Walkers, RewrittenWalkers):
        train(tmp_path / game.__name__, SavedWalkers(), {}, {}, max_steps=200, seed=3)
        ends.append(train(tmp_path / game.__name__, game(), {}, {}, max_steps=500, resume=True))

    assert_same(*ends)


@pytest.mark.parametrize(
    ("first", "second", "parameters", "why"),
    [
        ({}, {"time_horizon": 7}, {}, "for 3DBall, time_horizon was 64 and is now 7"),
        ({}, {}, {"scale": 2}, "environment_parameters"),
        (*[{"trainer_type": "sac", "hyperparameters": SAC}] * 2, {}, "save_replay_buffer"),
    ],
)
def test_episodes_that_no_longer_fit_are_begun_anew(tmp_path, caplog, first, second, parameters, why):
    train(tmp_path, "builtin:3DBall", first, {}, max_steps=100, seed=3)

    (saved,) = train(tmp_path, "builtin:3DBall", second, parameters, max_steps=200, resume=True)

    assert read_checkpoint(saved).step > 200 and why in why_new_episodes(caplog)


def test_too_many_steps_since_the_last_update_are_left_out_of_the_checkpoint(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(exact_resume, "_MOST_TABLE_BYTES", 1000)
    train(tmp_path, *RUNS["ppo"], max_steps=100, seed=3)

    train(tmp_path, *RUNS["ppo"], max_steps=120, resume=True)

    assert "the steps since the last update" in why_new_episodes(caplog)


def test_a_key_that_settings_have_gained_is_a_change_only_if_it_is_not_at_its_default():
    def behavior(**own):
        return load_settings({"default_settings": own}).default_settings

    then = behavior().model_dump(mode="json")
    del then["time_horizon"], then["network_settings"]["activation"]

    assert _changes(then, behavior()) == _changes(then, behavior(time_horizon=64)) == ""
    assert "network_settings.activation" in _changes(then, behavior(network_settings={"activation": "tanh"}))
