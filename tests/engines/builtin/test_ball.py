import numpy as np
import pytest

from sparring.config.parameters import ConstantSampler, UniformSampler
from sparring.engines.builtin.engine import open_builtin
from sparring.errors import ConfigError
from sparring.steps import TERMINATED, TRUNCATED
from tests.demo_files import read_demo
from tests.engines.builtin.playing import UnityModel, continuous, deciding, mean_reward, play, reset, step

TILT, POSITION, VELOCITY = slice(0, 2), slice(2, 5), slice(5, 8)


def balance(steps, fresh):
    """Tilt against the ball's offset and speed."""
    tilt_z, tilt_x, x, _, z, vx, _, vz = steps.observations[0].T
    return continuous(np.stack([0.04 * x + 0.08 * vx - tilt_z, -0.04 * z - 0.08 * vz - tilt_x], axis=1) * 6)


def predict_recording():
    """[T - 1, 8] each record from the one before. The spin and the cube's rotation are never corrected."""
    demo, env = read_demo("Expert3DBall"), open_builtin("3DBall", seed=0)
    recorded, scene = demo.steps.observations[0].astype(float), env.scene
    reset(env)
    # A start turns about x, then z, so y * w = -x * z; and the quaternion has length 1.
    z, x = recorded[0, TILT]
    rest = 1 - x**2 - z**2
    w = np.sqrt((rest + np.sqrt(rest**2 - 4 * (x * z) ** 2)) / 2)
    scene.rotation[:] = x, -x * z / w, z, w
    predicted = []
    for state, action in zip(recorded[:-1], demo.continuous, strict=False):
        scene.position[:], scene.velocity[:] = state[POSITION], state[VELOCITY]
        predicted.append(step(env, continuous([action] * scene.count)).observations[0][0])
    return recorded, np.array(predicted)


def mean_distance(a, b):
    return np.linalg.norm(a - b, axis=1).mean()


def test_the_recording_is_predicted_one_decision_ahead_far_better_than_by_extrapolation():
    recorded, predicted = predict_recording()
    before, after = recorded[:-1], recorded[1:]

    position_error = mean_distance(predicted[:, POSITION], after[:, POSITION])
    velocity_error = mean_distance(predicted[:, VELOCITY], after[:, VELOCITY])

    assert np.abs(predicted[:, TILT] - after[:, TILT]).max() < 1e-5
    assert position_error < 0.0004
    assert velocity_error < 0.006
    coasting = before[:, POSITION] + 0.1 * before[:, VELOCITY]
    assert position_error < mean_distance(before[:, POSITION], after[:, POSITION]) / 50
    assert position_error < mean_distance(coasting, after[:, POSITION]) / 50
    assert velocity_error < mean_distance(before[:, VELOCITY], after[:, VELOCITY]) / 50


@pytest.mark.parametrize("name", ["3DBall", "3DBallHard", "release21/3DBall", "release21/3DBallHard"])
def test_unitys_trained_models_keep_the_ball_up(name):
    env = open_builtin(name.removeprefix("release21/"), seed=0, copies=3)

    assert mean_reward(play(env, UnityModel(name))) >= 90


def test_an_untrained_policy_scores_what_it_does_in_unity():
    rng = np.random.default_rng(0)

    def untrained(steps, fresh):
        return continuous(rng.normal(size=(len(steps), 2)).clip(-3, 3) / 3)

    episodes = play(open_builtin("3DBall", seed=0, copies=10), untrained, episodes_each=10)

    assert 1.1 < mean_reward(episodes) < 1.25  # Two public training runs begin at 1.13 and 1.19.


def test_a_balanced_ball_earns_100_in_1000_decisions_and_is_interrupted():
    episodes = play(open_builtin("3DBall", seed=0), balance, episodes_each=2)

    assert episodes == [(pytest.approx(100), 1000, TRUNCATED)] * 24


def test_the_tilt_stops_just_past_its_limit_and_actions_are_clamped():
    env = open_builtin("3DBall", seed=0)
    start = reset(env).observations[0][:, 0]
    tilts = [step(env, continuous([[5, 0]] * 12)).observations[0][:, 0] for _ in range(6)]

    np.testing.assert_allclose(tilts[0] - start, np.radians(10) / 2, atol=0.002)
    np.testing.assert_array_equal(tilts[-1], tilts[-2])
    assert ((tilts[-1] >= 0.25) & (tilts[-1] < 0.25 + np.radians(1))).all()


def test_a_fall_is_reported_as_it_happens_and_the_next_ball_drops_on_an_idle_cube():
    env = open_builtin("3DBall", seed=0)
    reset(env)
    env.scene.position[3], env.scene.velocity[3] = (2.99, 10, 0), (1, 0, 0)  # out after one tick

    steps = step(env, continuous(np.ones((12, 2))))

    assert (steps.agent[0], steps.reward[0], steps.ending[0]) == (3, -1, TERMINATED)
    assert steps.observations[0][0, 2] == pytest.approx(3.01)
    restarted = deciding(steps).observations[0][3]
    assert restarted[6] == pytest.approx(-4 * 0.02 * 9.81)
    np.testing.assert_array_equal(deciding(steps).reward, np.float32(0.1))  # set on each tick, not added

    twin = open_builtin("3DBall", seed=0)
    reset(twin)
    twin.scene.begin(np.array([3]))
    np.testing.assert_allclose(restarted[TILT], twin.scene.rotation[3, [2, 0]], rtol=1e-6)


def test_the_hard_scene_stacks_positions_and_tilts_oldest_first_and_afresh_each_episode():
    plain, hard = (open_builtin(name, seed=0) for name in ("3DBall", "3DBallHard"))
    steps, history, endings = (reset(plain), reset(hard)), np.zeros((12, 9, 8), np.float32), 0
    for _ in range(40):
        for row, agent in enumerate(steps[0].agent):
            history[agent] = [*history[agent, 1:], steps[0].observations[0][row]]
            np.testing.assert_array_equal(steps[1].observations[0][row], history[agent, :, POSITION].ravel())
            np.testing.assert_array_equal(steps[1].observations[1][row], history[agent, :, TILT].ravel())
            if steps[0].ending[row]:
                history[agent], endings = 0, endings + 1
        steps = [step(env, continuous(np.full((12, 2), 0.3))) for env in (plain, hard)]
    assert endings > 0


def test_scale_is_the_balls_diameter():
    env = open_builtin("3DBall", seed=0)
    env.set_parameters({"scale": ConstantSampler(value=2)})
    reset(env)
    env.scene.rotation[:] = 0, 0, 0, 1
    for _ in range(10):
        steps = step(env, continuous(np.zeros((12, 2))))

    np.testing.assert_allclose(steps.observations[0][:, 3], 3.5, atol=1e-4)


@pytest.mark.parametrize(("name", "redrawn"), [("3DBall", True), ("3DBallHard", False)])
def test_scale_is_drawn_for_each_ball_and_only_3dball_draws_it_again(name, redrawn):
    env = open_builtin(name, seed=0)
    env.set_parameters({"scale": UniformSampler(min_value=1, max_value=3, seed=5)})
    reset(env)
    first = env.scene.radius.copy()
    reset(env)

    assert len(set(first)) == 12
    assert ((first != env.scene.radius) == redrawn).all()


def test_gravity_is_drawn_once_for_all_and_applies_at_once():
    env = open_builtin("3DBall", seed=0)
    reset(env)
    env.set_parameters({"gravity": UniformSampler(min_value=1, max_value=2, seed=5)})

    first, second = (step(env, continuous(np.zeros((12, 2)))).observations[0][:, 6] for _ in range(2))

    assert -0.2 <= first[0] <= -0.1
    np.testing.assert_allclose(second, 2 * first[0], rtol=1e-6)


@pytest.mark.parametrize(("name", "value"), [("scale", 0), ("mass", -1), ("gravity", 1e6)])
def test_an_unusable_parameter_is_refused_by_name(name, value):
    with pytest.raises(ConfigError, match=f"'{name}' came out as .* needs a value from"):
        open_builtin("3DBall", seed=0).set_parameters({name: ConstantSampler(value=value)})
