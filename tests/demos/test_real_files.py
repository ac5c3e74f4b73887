"""Unity's and users' recordings: what they hold, and which action their own data says was taken."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sparring.demos.framing import DemoError
from sparring.demos.load import load_demonstrations
from sparring.engines.builtin import gridworld, walks
from sparring.engines.builtin.engine import open_builtin
from sparring.steps import DECIDING, TRUNCATED
from tests.demo_files import read_demo
from tests.engines.builtin.test_gridworld import read_cells
from tests.reference_data import reference


def load(name, **options):
    return load_demonstrations(reference(f"unity/demos/{name}.demo"), **options)


def expectations():
    demos = json.loads(reference("unity/demos/expected.json").read_text())["demos"]
    return {name.removesuffix(".demo"): expected for name, expected in demos.items()}


def test_every_recording_has_the_expected_spec_and_counts(caplog):
    current = {name: expected for name, expected in expectations().items() if "load_error" not in expected}
    for name, expected in current.items():
        stored, loaded = read_demo(name), load(name)
        steps, spec, table = stored.steps, loaded.spec, loaded.table

        assert loaded.name == expected["brain_name"].removesuffix("?team=0")
        assert [spec.continuous, list(spec.branches)] == list(expected["actions"].values())
        for sensor, theirs in zip(spec.sensors, expected["observations"], strict=True):
            shape = np.roll(theirs["shape"], theirs["dimension_property"] == [0, 0, 0])  # HWC to CHW
            assert (sensor.name, sensor.shape) == (theirs["name"], tuple(shape))
            assert (sensor.dtype == "uint8") == (theirs["compression"] == "png")
        assert len(steps) == expected["records_loaded"]
        assert steps.reward.sum() == pytest.approx(expected["reward_sum"], abs=1e-3)
        lost = 2 if name == "ExpertGridWorld" else 0  # Two endings hold an idle action for a visible move.
        assert (steps.ending != DECIDING).sum() == expected["done_records"]
        assert (table.ending != DECIDING).sum() == expected["done_records"] - lost
        assert (table.ending == TRUNCATED).sum() == expected["max_step_records"]
        assert table.agent.max() + 1 == expected["header"]["number_episodes"]
        if sums := expected.get("buffer", {}).get("observation_sums"):  # of all records but the last
            scales = [255 if sensor.dtype == "uint8" else 1 for sensor in spec.sensors]
            ours = [column[:-1].sum(dtype=np.float64) for column in steps.observations]
            np.testing.assert_allclose(np.divide(ours, scales), sums, rtol=1e-5, atol=1e-3)
    assert len(current) == 19 and not caplog.records


@pytest.mark.parametrize("name", ["Expert3DBall", "ExpertBasic", "test", "testdcvis"])
def test_a_v09_file_is_named_as_such(name):
    with pytest.raises(DemoError, match=r"old format of ML-Agents v0\.9"):
        load(f"v0.9/{name}")


def test_a_folder_is_its_files_with_no_link_between_them():
    table = load_demonstrations(reference("unity/demos/test_demo_dir")).table

    assert table.open_rows().tolist() == [24, 49, 74]
    assert table.agent.tolist() == [0] * 25 + [1] * 25 + [2] * 25
    assert table.age.tolist() == list(range(25)) * 3


def effects(name, pairing, features):
    """For each step within an episode: how `features` of the observations changed, and the action."""
    loaded = load(name, pairing=pairing)
    table, seen = loaded.table, features(loaded.table.observations)
    rows = table.transitions()
    rows = rows[table.ending[rows + 1] == DECIDING]
    choices = [np.eye(size)[table.discrete[rows, branch]] for branch, size in enumerate(loaded.spec.branches)]
    return seen[rows + 1] - seen[rows], np.hstack([table.continuous[rows], *choices])


def unexplained(name, pairing, features):
    """The share of the actions' variance that a linear fit to the change after them leaves."""
    change, actions = effects(name, pairing, features)
    inputs = np.column_stack([change, np.ones(len(change))])
    fitted = inputs @ np.linalg.lstsq(inputs, actions, rcond=1e-6)[0]
    return (fitted - actions).var(axis=0).sum() / actions.var(axis=0).sum()


def tilt(observations):
    return observations[0][:, :2]


def newest_casts(observations):
    """Older frames of a stack would give away the earlier actions."""
    return np.hstack([sensor[:, -35:] for sensor in observations if sensor.shape[1] == 105])


@pytest.mark.parametrize(
    ("name", "wrong", "features", "ratio"),
    [
        ("Expert3DBall", "next", tilt, 0.01),
        ("test", "same", tilt, 0.01),
        ("test_demo_dir/test4", "same", tilt, 0.01),
        ("Expert3DBallHard", "next", lambda observations: observations[0][:, -5:-3], 0.1),
        ("ExpertTennis", "next", lambda observations: observations[0][:, -8:], 0.9),
        ("ExpertBouncer", "next", np.hstack, 0.9),
        ("ExpertHallway", "same", newest_casts, 0.95),
        ("ExpertPushBlock", "same", newest_casts, 0.95),
        ("ExpertPyramid", "same", np.hstack, 0.9),
        ("ExpertFood", "same", np.hstack, 0.9),
        ("ExpertCrawlerDyn", "same", np.hstack, 0.95),
        ("ExpertWalkerStat", "same", np.hstack, 0.95),
    ],
)
def test_the_change_after_an_observation_explains_its_action_best(name, wrong, features, ratio):
    assert unexplained(name, "auto", features) < ratio * unexplained(name, wrong, features)


def test_basics_actions_move_its_cell_and_an_ending_is_also_the_next_start():
    table = load("ExpertBasic").table
    cell, rows = table.observations[0].argmax(axis=1), table.transitions()
    arrival = cell[rows] + walks.BASIC_MOVES[table.discrete[rows, 0]]

    np.testing.assert_array_equal(arrival, np.where(table.ending[rows + 1], 17, cell[rows + 1]))
    assert (cell[table.age == 0] == walks.START).all()
    assert table.age[table.ending != DECIDING].tolist() == [7] * 10


def test_gridworlds_actions_move_the_agent_in_the_picture():
    game = open_builtin("GridWorld", seed=0).behaviors["GridWorld"]
    live = replace(game, sensors=game.sensors[:1])  # The recording predates the goal signal.

    def wrong_moves(pairing):
        table = load("ExpertGridWorld", live=live, pairing=pairing).table
        cell = np.array([min(read_cells(picture)[2]) for picture in table.observations[0]])
        rows = table.transitions()
        assert len(rows) >= 37  # of 39 moves
        return (cell[rows] + gridworld.MOVES[table.discrete[rows, 0]] != cell[rows + 1]).any(axis=1).sum()

    assert wrong_moves("auto") == 0 and wrong_moves("same") > 10


@pytest.mark.parametrize("name", ["Expert3DBall", "ExpertBasic", "test_demo_dir/test4", "testdcvis"])
def test_half_a_file_gives_the_first_rows_of_the_whole(name, tmp_path, caplog):
    data = reference(f"unity/demos/{name}.demo").read_bytes()
    (half := tmp_path / "half.demo").write_bytes(data[: len(data) // 2])

    whole, part = load(name).table, load_demonstrations(half).table

    rows = part.transitions()
    assert "is cut short" in caplog.text and len(rows) > len(whole) // 3
    # testdcvis begins with an idle action, so its first half does not show that it is shifted.
    if name != "testdcvis":
        np.testing.assert_array_equal(part.continuous[rows], whole.continuous[rows])
        np.testing.assert_array_equal(part.discrete[rows], whole.discrete[rows])
    np.testing.assert_array_equal(part.observations[0], whole.observations[0][: len(part)])


def test_an_old_png_recording_fits_a_game_without_its_empty_vector():
    recorded = load("testdcvis")
    live = replace(recorded.spec, sensors=(replace(recorded.spec.sensors[0], dtype="float32"),))

    (pictures,) = load("testdcvis", live=live).table.observations

    assert pictures.shape == (38, 3, 84, 84) and pictures.std() > 0.05
    np.testing.assert_array_equal(pictures, recorded.table.observations[0] / np.float32(255))
