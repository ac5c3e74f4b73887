"""Each of Unity's configs trains on a game of its scene's shape, and exports."""

import pytest
import yaml

from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.demos.load import load_demonstrations
from sparring.spec import BehaviorSpec, Sensor
from tests.reference_data import ROOT, reference
from tests.shaped_game import ShapedGame, Side

OFFICIAL = "unity/configs/official"
CONFIGS = sorted(path.relative_to(ROOT / OFFICIAL).as_posix() for path in (ROOT / OFFICIAL).glob("*/*.yaml"))


def spec(*shapes, continuous=0, branches=()):
    sensors = [
        each
        if isinstance(each, Sensor)
        else Sensor(str(index), each, "uint8" if len(each) == 3 else "float32")
        for index, each in enumerate(shapes)
    ]
    return BehaviorSpec(tuple(sensors), continuous, branches)


WALL_JUMP = spec((210,), (210,), (24,), branches=(3, 3, 3, 2))
SPECS = {
    "3DBall": spec((8,), continuous=2),
    "3DBallHard": spec((27,), (18,), continuous=2),
    "Visual3DBall": spec((2, 84, 84), continuous=2),
    "Basic": spec((20,), branches=(3,)),
    "BigWallJump": WALL_JUMP,
    "SmallWallJump": WALL_JUMP,
    "Crawler": spec((126,), (32,), continuous=20),
    "DungeonEscape": spec((10,), (360,), (1,), branches=(7,)),
    "Goalie": spec((738,), branches=(3, 3, 3)),
    "Striker": spec((231,), (63,), branches=(3, 3, 3)),
    "SoccerTwos": spec((264,), (72,), branches=(3, 3, 3)),
    "GridFoodCollector": spec((5, 40, 40), continuous=3, branches=(2,)),
    "VisualFoodCollector": spec((3, 84, 84), (1,), continuous=3, branches=(2,)),
    "GridWorld": spec((3, 64, 84), Sensor("goal", (2,), goal=True), branches=(5,)),
    "Hallway": spec((105,), (3,), branches=(5,)),
    "Match3SimpleHeuristic": spec((6, 9, 8), branches=(127,)),
    "Match3SmartHeuristic": spec((6, 9, 8), branches=(127,)),
    "PushBlock": spec((105,), (105,), branches=(7,)),
    "PushBlockCollab": spec((6, 20, 20), branches=(7,)),
    "Pyramids": spec((56,), (56,), (56,), (4,), branches=(5,)),
    "Sorter": spec((20, 23), (14,), (4,), branches=(3, 3, 3)),
    "Walker": spec((243,), continuous=39),
    "Worm": spec((64,), continuous=9),
}


def use_our_copy_of_the_recording(behavior):
    """Returns the recording's spec, if the behavior has one: the scenes have changed since they were made."""
    sections = [behavior["reward_signals"].get("gail"), behavior.get("behavioral_cloning")]
    path = None
    for section in filter(None, sections):
        name = section["demo_path"].rpartition("/")[2].replace("Crawler", "CrawlerDyn")
        section["demo_path"] = str(path := reference(f"unity/demos/{name}"))
    return path and load_demonstrations(path).spec


def shorten(behavior):
    """Smaller batches and buffers, and about two updates. The networks and all else stay."""
    hyper = behavior["hyperparameters"]
    if behavior["trainer_type"] == "sac":
        hyper |= {"batch_size": 16, "buffer_size": 1000, "buffer_init_steps": 0, "steps_per_update": 32}
    else:
        hyper |= {"batch_size": 32, "buffer_size": 32, "num_epoch": 1}
    behavior["max_steps"] = 100
    if "self_play" in behavior:
        behavior["self_play"] |= {"team_change": 50}
    if "behavioral_cloning" in behavior:
        behavior["behavioral_cloning"] |= {"samples_per_update": 32}


def test_there_are_39():
    assert len(list(reference(OFFICIAL).glob("*/*.yaml"))) == len(CONFIGS) == 39


@pytest.mark.parametrize("name", CONFIGS)
def test_it_trains_for_a_few_updates_and_exports(name, tmp_path, caplog):
    config, sides = yaml.safe_load(reference(f"{OFFICIAL}/{name}").read_bytes()), []
    for number, (behavior, written) in enumerate(config["behaviors"].items()):
        own = config["behaviors"][behavior] = config.get("default_settings", {}) | written
        shorten(own)
        shape = use_our_copy_of_the_recording(own) or SPECS[behavior]
        teams = [0] if "self_play" not in own else [0, 1] if len(config["behaviors"]) == 1 else [number]
        sides += [Side(behavior, shape, 4, team, grouped=own["trainer_type"] == "poca") for team in teams]

    result = ShapedGame(*sides).train(tmp_path, config)

    assert set(result.models) == set(config["behaviors"]) and not caplog.messages
    for behavior in result.models:
        learner = read_checkpoint(result.folder / behavior / "checkpoint.pt").learner
        assert (learner.get("optimizer") or learner["policy optimizer"])["steps"] >= 2
