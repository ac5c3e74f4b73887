import logging
import math
from dataclasses import replace

import pytest
import torch

from sparring.algorithms.on_policy import Critic
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.matching import Match, Misfit
from sparring.errors import CheckpointError
from sparring.nets.body import Body
from sparring.spec import BehaviorSpec, Sensor
from tests.shaped_game import ShapedGame, Side

VECTOR, GOAL = Sensor("VectorSensor_size3", (3,)), Sensor("goal", (2,), goal=True)
CAMERA, CROWD = Sensor("camera", (1, 5, 6)), Sensor("crowd", (4, 2))
STACK = Sensor("StackingSensor_size2_rays", (4,))
OLD = BehaviorSpec((VECTOR, CAMERA, CROWD, GOAL, STACK), 1, (3,))
NEW = BehaviorSpec(
    (
        Sensor("new camera", (2, 5, 5)),
        Sensor("StackingSensor_size3_rays", (9,)),
        Sensor("new goal", (2,), goal=True),
        GOAL,
        Sensor("crowd", (4, 3)),
        CAMERA,
        Sensor("VectorSensor_size5", (5,)),
    ),
    2,
    (5, 3),
)
NETWORK = {"hidden_units": 8, "normalize": True, "vis_encode_type": "match3"}
ONE = BehaviorSpec((VECTOR,), branches=(2,))


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sparring.checkpoints.restore"), "handlers", [caplog.handler])
    return caplog


def carry(play, old, new, **behavior):
    """The checkpoints of a run on the old game, and of one that starts from it and stops before learning."""
    first = play(ShapedGame(Side("A", old)), max_steps=80, **behavior)
    top = {"checkpoint_settings": {"initialize_from": "ppo", "run_id": "changed"}}
    second = play(ShapedGame(Side("A", new)), top, max_steps=1, **behavior)
    return [read_checkpoint(run.folder / "A/checkpoint.pt") for run in (first, second)]


def noise(spec):
    torch.manual_seed(0)
    return [torch.randn(16, *sensor.shape) for sensor in spec.sensors]


def decide(checkpoint, seen):
    policy = checkpoint.build_policy()
    return policy(seen, torch.ones(16, sum(policy.spec.branches)), torch.zeros(16, policy.memory_size))[0]


def value(checkpoint, seen):
    body = Body(checkpoint.spec.sensors, checkpoint.settings.network_settings)
    critic = Critic(body, body.width, streams=1)
    critic.load_state_dict(checkpoint.learner["critic"])
    return critic.heads(body.perceive(checkpoint.build_policy().inputs(seen)))


@pytest.mark.parametrize(("trainer", "layers"), [("ppo", 2), ("ppo", 1), ("sac", 2), ("poca", 2)])
def test_a_policy_acts_as_before_whatever_its_new_inputs_say(play, log, trainer, layers):
    then, now = carry(play, OLD, NEW, trainer_type=trainer, network_settings=NETWORK | {"num_layers": layers})
    seen = noise(NEW)
    stack, goal, crowd, camera, vector = (seen[index] for index in (1, 3, 4, 5, 6))
    crowd[:, :, 0] = 1  # so that no entity is taken for padding
    seen_before = [vector[:, :3], camera, crowd[:, :, :2], goal, stack[:, [3, 4, 6, 7]]]

    before, after = decide(then, seen_before), decide(now, seen)

    torch.testing.assert_close(after.gaussian.mean[:, :1], before.gaussian.mean)
    assert not after.gaussian.mean[:, 1].any()
    grown, added = (branch.logits.softmax(1) for branch in after.branches)
    torch.testing.assert_close(after.branches[0].logits[:, :3], before.branches[0].logits)
    assert grown[:, 3:].max() < math.exp(-4) / 3 and added[:, 0].min() > 0.96
    assert "kept for the first 3 values" in log.text and "new, at zero weight" in log.text
    if trainer == "ppo":
        torch.testing.assert_close(value(now, seen), value(then, seen_before))


@pytest.mark.parametrize("trainer", ["sac", "poca"])
def test_the_other_critics_follow_a_new_sensor(play, log, trainer):
    old = replace(ONE, continuous=1)
    then, now = carry(play, old, replace(old, sensors=(Sensor("new", (2,)), VECTOR)), trainer_type=trainer)

    part = "critics" if trainer == "sac" else "critic"
    key = "q1.body.stack.layers.0.weight" if trainer == "sac" else "acting.weight"
    assert now.learner[part][key][:, 2:].equal(then.learner[part][key])
    assert not now.learner[part][key][:, :2].any() and "optimizer" in log.text


def test_a_first_buffer_sensor_is_read_at_zero_weight_and_a_dropped_sensor_as_zeros(play, log):
    then, now = carry(
        play,
        replace(ONE, sensors=(GOAL, VECTOR)),
        replace(ONE, sensors=(CROWD, VECTOR)),
        network_settings={"goal_conditioning_type": "none"},
    )
    seen = noise(now.spec)

    before, after = decide(then, [torch.zeros(16, 2), seen[1]]), decide(now, seen)

    torch.testing.assert_close(after.branches[0].logits, before.branches[0].logits)
    assert "dropped, so actions change" in log.text


def test_self_play_resumes_in_a_changed_game_with_its_snapshots(play):
    def game(spec):
        return ShapedGame(Side("A", spec), Side("A", spec, team=1))

    self_play = {"save_steps": 30, "swap_steps": 10, "play_against_latest_model_ratio": 0}
    play(game(ONE), self_play=self_play, max_steps=100)
    wider = BehaviorSpec((VECTOR, Sensor("new", (2,))), branches=(3,))
    run = play(game(wider), resume=True, self_play=self_play)

    first = read_checkpoint(run.folder / "A/checkpoint.pt").self_play["opponents"]["pool"]["past"][0]
    assert first["step"] == 0 and not first["weights"]["body.stack.layers.0.weight"][:, 3:].any()


def test_a_new_behavior_starts_afresh_and_says_so(play, log):
    play(ShapedGame(Side("A", ONE)), max_steps=1)
    top = {"checkpoint_settings": {"initialize_from": "ppo", "run_id": "two"}}

    assert set(play(ShapedGame(Side("A", ONE), Side("B", ONE)), top, max_steps=1).steps) == {"A", "B"}
    assert "B has no checkpoint" in log.text and "A has no checkpoint" not in log.text


def test_weights_that_learned_from_raw_pixels_go_on_seeing_them(play):
    game, network = ShapedGame(Side("A", replace(ONE, sensors=(CAMERA,)))), NETWORK
    play(game, max_steps=1, network_settings=network | {"standardize_images": False})
    run = play(game, resume=True, max_steps=100, network_settings=network)

    policy, pixels = read_checkpoint(run.folder / "A/checkpoint.pt").build_policy(), torch.rand(3, 1, 5, 6)
    assert policy.inputs([pixels])[0].equal(pixels)


def test_a_first_goal_signal_is_refused_since_it_replaces_a_layer(play):
    with pytest.raises(CheckpointError, match="a goal signal"):
        carry(play, ONE, replace(ONE, sensors=(VECTOR, GOAL)))


def test_names_count_before_places_and_a_nameless_vector_may_grow():
    left, right = Sensor("left", (3,)), Sensor("right", (3,))

    def sources(old, new):
        return Match.between(BehaviorSpec(old, 1), BehaviorSpec(new, 1)).sources

    assert sources((left, right), (right, left)) == {0: 1, 1: 0}
    assert sources((left, right), (VECTOR, right)) == {0: 0, 1: 1}
    assert sources((Sensor("", (2,)), Sensor("", CAMERA.shape)), (CAMERA, left)) == {0: 1, 1: 0}
    with pytest.raises(Misfit, match="which is which"):
        sources((Sensor("", (3,)),), (left, right))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sensors": (Sensor("VectorSensor_size2", (2,)),)}, "lost values"),
        ({"sensors": (Sensor("camera", (1, 6, 6)),)}, "new form"),
        ({"sensors": (Sensor("other", (7,)),)}, "No sensor"),
        ({"branches": (2,)}, "removed"),
        ({"continuous": 0}, "removed"),
    ],
)
def test_a_change_that_would_need_guessing_is_refused(change, reason):
    with pytest.raises(Misfit, match=reason):
        Match.between(OLD, replace(OLD, **change))


@pytest.mark.parametrize(
    ("others", "memory"),
    [((), {"memory_size": 64}), ((Sensor("camera", (1, 20, 20)), GOAL), {"memory_size": 8})],
    ids=["traces", "an LSTM and a goal"],
)
def test_dsac_remembers_and_values_as_before_with_a_new_sensor(play, others, memory):
    old = BehaviorSpec((VECTOR, *others), 1, (2,))
    new = replace(old, sensors=(Sensor("new", (1,)), *old.sensors))
    hyper = {"buffer_init_steps": 20, "batch_size": 16, "buffer_size": 200, "steps_per_update": 20}
    network = {"hidden_units": 8, "normalize": True, "memory": memory | {"sequence_length": 2}}
    then, now = carry(play, old, new, trainer_type="dsac", network_settings=network, hyperparameters=hyper)
    seen, means = noise(new), []

    for checkpoint, sensors in (then, seen[1:]), (now, seen):
        policy = checkpoint.build_policy()
        remembered = torch.zeros(16, policy.memory_size)
        for step in range(3):
            rolled = [each.roll(step, 0) for each in sensors]
            distribution, remembered = policy(rolled, torch.ones(16, 2), remembered)
        means.append(distribution.gaussian.mean)

    torch.testing.assert_close(*means)
    before, after = (each.learner["critics"]["0.stack.layers.0.weight"] for each in (then, now))
    assert after[:, 1:4].equal(before[:, :3]) and after[:, -1].equal(before[:, -1]) and not after[:, 0].any()
