"""What cannot fit into memory is refused before it is allocated. The machine here pretends to have 100 MB."""

import gymnasium
import numpy as np
import psutil
import pytest
import torch

import sparring
from sparring.algorithms.ppo import PPO
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.config.network import NetworkSettings
from sparring.config.settings import EnvSettings
from sparring.demos.load import load_demonstrations
from sparring.engines.catalog import open_env
from sparring.engines.python.open import open_factory
from sparring.errors import ConfigError
from sparring.experience.windows import cut_windows, shuffled_minibatches
from sparring.nets.body import Body
from sparring.spec import BehaviorSpec, Sensor
from sparring.training.memory import _body_weights
from tests.demos.episodes import write_demo
from tests.lives import EVERYTHING, HYBRID
from tests.shaped_game import ShapedGame, Side

WIDE = BehaviorSpec((Sensor("wide", (2500,)),), continuous=1)  # 10 kB a step


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    real = psutil.virtual_memory()

    def give(size):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(total=size, available=size))

    give(10**8)
    return give


class Brief(ShapedGame):
    """So that a run that is wrongly let through takes neither long nor much."""

    def step(self, actions):
        assert self.exchanges < 60, "The run has begun."
        return super().step(actions)


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        (
            {"hyperparameters": {"buffer_size": 20_000}},
            r"buffer of 20,000 steps.* 0\.20 GB.* 0\.10 GB.*below 4,9",
        ),
        ({"hyperparameters": {"buffer_size": 10**7}, "max_steps": 5000}, "buffer of 10,000,000 steps"),
        ({"network_settings": {"hidden_units": 600}}, "networks.*GB.*hidden_units"),
        ({"network_settings": {"hidden_units": 8, "memory": {"memory_size": 1400}}}, "networks.*memory_size"),
        ({"reward_signals": {"rnd": {"network_settings": {"hidden_units": 1000}}}}, "networks"),
        (
            {"network_settings": {"hidden_units": 8, "memory": {"sequence_length": 2 * 10**7}}},
            "sequence_length",
        ),
        ({"self_play": {"window": 2000, "save_steps": 100}}, "2,000 past opponents.*window"),
        (
            {"trainer_type": "sac", "hyperparameters": {"batch_size": 6000, "buffer_size": 500}},
            "batch of 6,000",
        ),
    ],
    ids=["buffer", "never full", "units", "memory", "reward model", "sequence", "snapshots", "batch"],
)
def test_settings_that_cannot_fit_are_refused_with_their_size(play, behavior, message):
    with pytest.raises(ConfigError, match=f"Behavior 'A'.*{message}"):
        play(Brief(Side("A", WIDE)), **{"max_steps": 10**6, **behavior})


def test_huge_settings_that_a_short_run_never_reaches_are_let_through(play):
    huge = {"batch_size": 10**9, "buffer_size": 10**9}

    result = play(Brief(Side("A", WIDE)), hyperparameters=huge, self_play={"window": 10**6}, max_steps=20)

    assert result.steps["A"] > 20


def test_a_container_refuses_a_replay_only_if_the_run_would_fill_too_much_of_it(play, machine, monkeypatch):
    machine(10**10)
    monkeypatch.setattr("sparring.ram._cgroup_limits", lambda: [10**8])
    sac = {"trainer_type": "sac", "hyperparameters": {"buffer_size": 20_000}}

    assert play(Brief(Side("A", WIDE), Side("B", WIDE)), max_steps=20, **sac).steps["B"] > 20
    with pytest.raises(ConfigError, match=r"replay would take 0\.20 GB.*container may use 0\.10 GB"):
        play(Brief(Side("A", WIDE)), max_steps=10**6, resume=True, **sac)


def test_behaviors_that_only_fit_one_at_a_time_are_refused(play, caplog):
    with pytest.raises(ConfigError, match=r"Behavior 'B'.*other behaviors take 0\.06 GB"):
        play(Brief(Side("A", WIDE), Side("B", WIDE)), hyperparameters={"buffer_size": 6000}, max_steps=10**6)

    assert "A will take 0.06 GB, at times twice that" in caplog.text


@pytest.mark.parametrize("spec", [HYBRID, EVERYTHING])
@pytest.mark.parametrize("layers", [1, 3])
def test_the_estimate_of_a_network_is_low_but_of_the_right_order(spec, layers):
    network = NetworkSettings(hidden_units=128, num_layers=layers, memory={"memory_size": 64})
    real = sum(map(torch.numel, Body(spec.sensors, network).parameters()))

    assert real / 3 < _body_weights(spec, network) <= real


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (
            {"env_path": "builtin:GridWorld", "num_envs": 10, "num_areas": 10},
            "100 copies of builtin:GridWorld",
        ),
        ({"env_path": "builtin:Sumo", "num_areas": 20_000}, "20,000 copies of builtin:Sumo"),
        ({"env_path": "builtin:MoveToBeacon", "num_envs": 100}, "100 copies of builtin:MoveToBeacon"),
        ({"env_path": "no such player", "num_envs": 3}, "3 players"),
    ],
)
def test_more_copies_than_fit_are_refused_with_their_size(game, message):
    with pytest.raises(ConfigError, match=rf"{message} would take \d+\.\d\d GB.*--num-envs"):
        open_env(load_settings({"env_settings": game}), 0, None)


def test_a_million_copies_are_refused_on_any_machine(machine):
    machine(10**13)
    with pytest.raises(ConfigError, match=r"1,000,000 copies.*GB.*limit is 500,000"):
        open_env(load_settings({"env_settings": {"env_path": "builtin:Basic", "num_envs": 10**6}}), 0, None)


def test_a_python_games_size_is_learned_from_its_first_copies(machine, monkeypatch):
    made, process = [], psutil.Process().memory_info()
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: process._replace(rss=len(made) * 10**8))
    machine(2 * 10**9)

    def copies(count):
        made.clear()
        settings = EnvSettings(num_envs=count)
        open_factory(lambda: made.append(1) or gymnasium.make("CartPole-v1"), settings, seed=0).close()

    copies(19)
    with pytest.raises(ConfigError, match=r"100 copies of CartPole-v1 would take 10\.00 GB"):
        copies(100)
    assert len(made) < 10


def test_more_a3c_workers_than_fit_are_refused_before_the_run_has_a_folder(train, capsys, tmp_path):
    assert train(trainer_type="a3c", hyperparameters={"workers": 2}) == 2
    assert "2 workers with their games would take 0.30 GB" in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_recordings_that_cannot_fit_are_refused(machine, tmp_path):
    demo = write_demo(tmp_path / "a.demo")
    machine(1000)
    with pytest.raises(ConfigError, match="loading the recordings would take"):
        load_demonstrations(demo)


def test_row_numbers_that_cannot_fit_are_refused_once_the_episodes_show_it():
    successor = np.array([1, -1, 3, -1, 5, -1])  # three episodes of one step
    with pytest.raises(ConfigError, match="3 sequences of 3,000,000 steps"):
        cut_windows(successor, 3 * 10**6)
    with pytest.raises(ConfigError, match="num_epoch"):
        shuffled_minibatches(cut_windows(successor, 10**4), 1, 500, np.random.default_rng(0))


@pytest.mark.parametrize("allocate", [np.zeros, torch.empty], ids=["NumPy", "PyTorch"])
def test_a_run_that_runs_out_of_memory_is_saved_and_says_so(play, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(PPO, "learn", lambda *_: allocate(2**58))

    with pytest.raises(sparring.SparringError, match=r"Memory ran out: .*allocate.*--resume"):
        play(ShapedGame(Side("A", HYBRID)))

    assert read_checkpoint(tmp_path / "ppo/A/checkpoint.pt").step == 36


def test_any_command_that_runs_out_of_memory_says_so(monkeypatch, capsys):
    monkeypatch.setattr("sparring.config.schema.schema_text", lambda: bytearray(2**60))

    assert main(["schema"]) == 1
    assert "[ERROR] Memory ran out" in capsys.readouterr().err
