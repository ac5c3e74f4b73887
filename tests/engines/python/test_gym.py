import inspect
import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from sparring.config.parameters import ConstantSampler, UniformSampler
from sparring.config.settings import EnvSettings
from sparring.engines.python.open import open_gym
from sparring.errors import ConfigError, GameError
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions
from tests.engines.python.games import VECTOR, Counter, Fixed, Spy, lives, only, opened, play


def counter_life(length, ending):
    """What a `Counter` must report, for ever."""
    for episode in range(1, 1000):
        for tick in range(length):
            yield [episode, tick], tick, DECIDING, [choice == tick % 3 for choice in range(3)]
        yield [episode, length], length, ending, [True] * 3


def assert_lives(reports, lengths, ending):
    found = lives(reports)
    assert len(found) == len(lengths)
    for rows, length in zip(found.values(), lengths, strict=True):
        assert len(rows) >= len(reports)
        assert rows == [row for row, _ in zip(counter_life(length, ending), rows, strict=False)]


@pytest.mark.parametrize(
    ("flags", "ending"), [((True, False), TERMINATED), ((False, True), TRUNCATED), ((True, True), TERMINATED)]
)
def test_an_ending_has_the_true_last_observation_and_the_next_decision_follows_at_once(flags, ending):
    lengths = iter([2, 3, 1])

    reports = play(opened(lambda: Counter(next(lengths), flags), num_envs=3), 7)

    assert_lives(reports, [2, 3, 1], ending)
    assert all(np.count_nonzero(only(report).ending == DECIDING) == 3 for report in reports)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("lengths", [[2, 3, 1], [2, 2]])
def test_every_autoreset_mode_gives_the_same_lives(mode, lengths):
    def fresh_arrays(length):  # Gymnasium keeps `final_obs` without copying it.
        return lambda: gymnasium.wrappers.TransformObservation(Counter(length, (False, True)), np.copy, None)

    games = [fresh_arrays(length) for length in lengths]
    env = opened(lambda: SyncVectorEnv(games, copy=False, autoreset_mode=mode), num_envs=8)

    assert_lives(play(env, 9), lengths, TRUNCATED)


@pytest.mark.parametrize("mode", ["vector_entry_point", "async"])
def test_gymnasiums_own_vector_cartpoles_end_where_the_pole_has_fallen(mode):
    env = opened(lambda: gymnasium.make_vec("CartPole-v1", 2, vectorization_mode=mode))
    rows = [row for life in lives(play(env, 100)).values() for row in life]
    env.close()

    assert list(env.behaviors) == ["CartPole-v1"]
    assert {(abs(seen[2]) > np.radians(12), ending) for seen, _, ending, _ in rows} == {
        (False, DECIDING),
        (True, TERMINATED),
    }


class MaskingWrapper(gymnasium.Wrapper):
    def action_masks(self):
        return [False, True]


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    "game",
    [
        lambda: Fixed(info={"action_mask": np.int8([0, 1])}),
        lambda: Fixed(
            spaces.Dict(place=VECTOR, action_mask=spaces.MultiBinary(2)),
            observation={"place": np.zeros(2), "action_mask": np.int8([0, 1])},
        ),
        lambda: gymnasium.wrappers.TimeLimit(MaskingWrapper(Fixed()), 9),
    ],
    ids=["info", "observation", "method"],
)
def test_masks_come_from_each_of_the_three_places(game, vector):
    env = opened((lambda: SyncVectorEnv([game, game])) if vector else game, num_envs=2)

    assert [only(report).masks.tolist() for report in play(env, 1)] == [[[False, True]] * 2] * 2


def test_the_pendulum_gets_its_full_torque():
    env = open_gym("Pendulum-v1", EnvSettings(env_kwargs={"g": 0.0}), seed=0)
    before = only(env.reset()).observations[0][0, 2]

    report = env.step({"Pendulum-v1": Actions(np.float32([[1]]), np.zeros((1, 0), np.int64))})

    assert only(report).observations[0][0, 2] - before == pytest.approx(3 * 2.0 * 0.05, abs=1e-6)


def test_a_seed_repeats_a_run_and_no_two_copies_or_episodes_start_alike():
    def starts(seed):
        env = open_gym("CartPole-v1", EnvSettings(num_envs=3), seed=seed)
        return [tuple(row) for _ in range(2) for row in only(env.reset()).observations[0]]

    assert starts(1) == starts(1)
    assert len({*starts(1), *starts(2), *starts(-1)}) == 18


def test_a_parameter_sets_the_attribute_anew_for_each_episode_and_copy():
    games = [gymnasium.make("CartPole-v1") for _ in range(2)]
    env = opened(iter(games).__next__, num_envs=2)
    drawn = set()
    for _ in range(3):
        env.set_parameters({"length": UniformSampler(min_value=2, max_value=3, seed=5)})
        env.reset()
        drawn |= {game.unwrapped.length for game in games}

    assert len(drawn) == 6
    assert all(2 <= length <= 3 for length in drawn)


def test_a_parameter_without_an_attribute_is_an_option_and_a_whole_one_stays_an_integer(caplog):
    caplog.set_level(logging.INFO)
    game = Counter()
    env = opened(lambda: game)
    env.set_parameters(
        {
            "wind": ConstantSampler(value=0.5),
            "step": ConstantSampler(value=1),
            "length": ConstantSampler(value=4),
        }
    )

    assert_lives(play(env, 9), [4], TERMINATED)
    assert game.options == {"wind": 0.5, "step": 1}
    assert type(game.length) is int
    assert caplog.text.count("no attribute 'wind'") == 1


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_parameters_reach_the_games_of_a_vector_environment_or_are_refused(kind):
    env = opened(lambda: kind([Counter, Counter]))
    env.set_parameters({"length": ConstantSampler(value=4)})

    assert_lives(play(env, 9), [4, 4], TERMINATED)
    with pytest.raises(ConfigError, match=r"'wind' cannot reach .* num_envs"):
        env.set_parameters({"wind": ConstantSampler()})
    env.close()


def test_an_exception_in_the_game_names_its_file_and_line():
    lines, first = inspect.getsourcelines(Spy.step)
    line = first + next(index for index, text in enumerate(lines) if "RuntimeError" in text)

    with pytest.raises(
        GameError, match=rf"Spy failed in step: .* floor is missing \(.*games.py, line {line}\)"
    ):
        play(opened(lambda: gymnasium.wrappers.TimeLimit(Spy("raise"), 5)), 1)


def test_closing_twice_closes_each_copy_once():
    games = [Fixed(), Fixed()]
    env = opened(iter(games).__next__, num_envs=2)

    env.close()
    env.close()

    assert [game.closed for game in games] == [1, 1]
