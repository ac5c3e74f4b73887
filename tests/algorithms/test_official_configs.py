"""Unity's own configs in the built-in scenes."""

import json
import statistics

import pytest

import sparring
from sparring.config.games import engine_of
from sparring.config.load import load_settings
from tests.reference_data import reference


def official(scene):
    return reference(f"unity/configs/official/ppo/{scene}.yaml")


def train(scene, seed, folder):
    """The result, and the mean reward at each summary."""
    result = sparring.train(
        f"builtin:{scene}", official(scene), results_dir=folder, run_id=str(seed), seed=seed
    )
    lines = map(json.loads, (result.folder / "metrics.jsonl").read_bytes().splitlines())
    return result, {
        line["step"]: line["tags"]["Environment/Cumulative Reward"] for line in lines if line["episodes"]
    }


def final_score(scene, result):
    return sparring.evaluate(result.folder, f"builtin:{scene}", episodes=96, seed=100)[scene].mean_reward


@pytest.mark.parametrize("scene", ["3DBall", "3DBallHard", "Basic", "GridWorld", "Hallway"])
def test_a_scenes_default_settings_are_unitys_but_for_their_length(scene):
    ours, unitys = (
        load_settings(source).for_behavior(scene)
        for source in (engine_of(f"builtin:{scene}").default_config(), official(scene))
    )
    assert ours.model_dump(exclude={"max_steps"}) == unitys.model_dump(exclude={"max_steps"})


@pytest.mark.long
def test_3dball_reaches_90_within_130000_steps_and_ends_at_95(tmp_path):
    runs = [train("3DBall", seed, tmp_path) for seed in (1, 2, 3)]

    assert statistics.median(min(step for step in curve if curve[step] >= 90) for _, curve in runs) <= 130_000
    assert all(final_score("3DBall", result) >= 95 for result, _ in runs)


@pytest.mark.long
@pytest.mark.parametrize(
    ("scene", "benchmark"), [("Basic", 0.9), ("3DBallHard", 95), ("GridWorld", 0.8), ("Hallway", 0.7)]
)
def test_a_scene_ends_at_unitys_benchmark_reward(scene, benchmark, tmp_path):
    assert final_score(scene, train(scene, 1, tmp_path)[0]) >= benchmark
