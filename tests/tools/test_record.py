import json
import os
import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import sparring
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.demos import framing
from sparring.demos.load import load_demonstrations
from sparring.engines.catalog import as_engine
from sparring.steps import DECIDING, TRUNCATED
from sparring.tools.evaluate import Evaluator
from sparring.tools.record import record_models
from tests.demos.episodes import EVERYTHING, random_episodes, write_demo
from tests.engines.python.zoo_games import Party
from tests.tiny_games import Patience, quick_settings, unit_box
from tests.tools.test_evaluate import Lottery

PEER = os.environ.get("SPARRING_MLAGENTS_PYTHON")
# Prints what ML-Agents' loader makes of a file.
PEER_READER = """
import json, sys
from mlagents.trainers.demo_loader import demo_to_buffer
from mlagents.trainers.trajectory import ObsUtil
from mlagents.trainers.buffer import BufferKey as Key
spec, buffer = demo_to_buffer(sys.argv[1], 1)
columns = ObsUtil.from_buffer(buffer, len(spec.observation_specs))
columns += [buffer[key] for key in (Key.CONTINUOUS_ACTION, Key.DISCRETE_ACTION, Key.ENVIRONMENT_REWARDS, Key.DONE)]
print(json.dumps([column.to_ndarray().tolist() for column in columns]))
"""


class Diary(gymnasium.Env):
    """Random observations and lengths. Notes what followed each observation, under the observation's bytes."""

    observation_space = spaces.Dict(state=unit_box(3), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Tuple((unit_box(2), spaces.Discrete(3)))

    def __init__(self, notes):
        self.notes = notes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 9)
        return self.observe(), {}

    def observe(self):
        self.state = self.np_random.random(3, np.float32)
        self.mask = self.np_random.permutation(np.int8([0, 1, 1]))
        return {"state": self.state, "action_mask": self.mask}

    def step(self, action):
        self.left -= 1
        key, mask, reward = self.state.tobytes(), self.mask, float(self.state[0])
        observation = self.observe()
        self.notes[key] = [*action[0], action[1], *mask, reward, *self.state, not self.left]
        return observation, reward, False, not self.left, {}


def untrained(game, folder, **options):
    return sparring.train(game, quick_settings(1, **options), results_dir=folder, seed=0, verbose=False)


def record(model, game, copies, episodes, output):
    engine = as_engine(game)
    settings = load_settings({"env_settings": {"env_path": engine.env_path, "num_envs": copies, "seed": 0}})
    return record_models(Evaluator(settings, engine=engine), model, episodes, output)


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    return untrained("builtin:Basic", tmp_path_factory.mktemp("runs"), copies=1).folder


def run_record(model, output, *flags):
    return main(["record", str(model), "--env=builtin:Basic", "--episodes=3", f"--output={output}", *flags])


@pytest.mark.parametrize("kind", ["checkpoint", "onnx"])
def test_the_file_holds_exactly_what_the_game_saw_played(tmp_path, kind):
    run = untrained(lambda: Diary({}), tmp_path, network={"memory": {"memory_size": 8, "sequence_length": 4}})
    model, notes = run.folder if kind == "checkpoint" else run.models["Diary"], {}

    recorded = record(model, lambda: Diary(notes), 5, 20, tmp_path / "d.demo")

    table = load_demonstrations(tmp_path / "d.demo").table
    rows, (states,) = table.transitions(), table.observations
    after = table.reward[rows + 1], states[rows + 1], table.ending[rows + 1] == TRUNCATED
    stored = np.column_stack([table.continuous[rows], table.discrete[rows], table.masks[rows], *after])
    np.testing.assert_allclose(stored, [notes[state.tobytes()] for state in states[rows]], atol=1e-7)
    assert (table.ending != DECIDING).sum() == 20 and not len(table.open_rows())
    assert len(rows) == round(20 * recorded["Diary"].score.mean_length)
    assert table.reward.sum() / 20 == pytest.approx(recorded["Diary"].score.mean_reward)


def test_short_episodes_do_not_crowd_out_long_ones(tmp_path):
    model = untrained(Patience, tmp_path).folder

    record(model, lambda: Lottery(20), 100, 100, tmp_path / "d.demo")

    assert load_demonstrations(tmp_path / "d.demo").table.reward.sum() == pytest.approx(50, abs=15)


def test_several_behaviors_get_a_file_each_and_need_a_folder(tmp_path):
    def party():
        return Party({"cat_0": (0, 3, "dies"), "dog_0": (0, 5, "times out")}, odd=["dog_0"])

    model = untrained(party, tmp_path, copies=1).folder

    recorded = record(model, party, 1, 2, tmp_path / "demos")

    loaded = [load_demonstrations(each.path) for each in recorded.values()]
    assert [each.path.name for each in recorded.values()] == [f"{each.name}.demo" for each in loaded]
    assert sorted((each.spec.branches, len(each.table)) for each in loaded) == [((2,), 8), ((5,), 12)]
    with pytest.raises(sparring.SparringError, match="Name a folder"):
        record(model, party, 1, 2, tmp_path / "one.demo")


@pytest.mark.parametrize("output", ["Basic.demo", "."])
def test_a_file_is_replaced_only_with_force(basic, tmp_path, capsys, output):
    (path := tmp_path / "Basic.demo").write_bytes(b"precious")

    assert run_record(basic, tmp_path / output) == 2
    assert "exists already" in capsys.readouterr().err and path.read_bytes() == b"precious"

    assert run_record(basic, tmp_path / output, "--force") == 0
    assert "Basic: 3 episodes" in capsys.readouterr().out and load_demonstrations(path).table.agent[-1] == 2


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_RECORDS"])
def test_a_recording_too_large_to_read_is_not_written(basic, tmp_path, capsys, monkeypatch, limit):
    (path := tmp_path / "a.demo").write_bytes(b"precious")
    monkeypatch.setattr(framing, limit, 5)

    assert run_record(basic, path, "--force") == 1

    assert "the limit is" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"precious"


def test_an_impossible_output_is_refused_before_the_game_starts(basic, tmp_path, capsys, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delattr(Evaluator, "open_game")

    assert run_record(basic, tmp_path / "file" / "a.demo") == 1
    assert "Cannot write" in capsys.readouterr().err


@pytest.mark.skipif(not PEER, reason="SPARRING_MLAGENTS_PYTHON does not name a Python with mlagents")
def test_mlagents_reads_our_files_as_it_reads_unitys(tmp_path):
    steps, actions = random_episodes(EVERYTHING)
    command = [PEER, "-c", PEER_READER, write_demo(tmp_path / "a.demo", EVERYTHING)]

    output = subprocess.run(command, capture_output=True, check=True).stdout

    *observations, continuous, discrete, rewards, done = json.loads(output.splitlines()[-1])
    for ours, theirs in zip(steps.observations, observations, strict=True):
        np.testing.assert_allclose(theirs, ours[:-1] / (255 if ours.dtype == np.uint8 else 1), atol=1e-6)
    assert rewards == steps.reward[1:].tolist() and done == (steps.ending[1:] != DECIDING).tolist()
    # It gives each observation the action before it.
    acted = (steps.ending == DECIDING)[:-2, None]
    np.testing.assert_array_equal(continuous[1:], actions.continuous[:-2] * acted)
    np.testing.assert_array_equal(discrete[1:], actions.discrete[:-2] * acted)
