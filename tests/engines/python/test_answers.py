"""Whatever a game returns wrongly is named, with what came."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from sparring.engines.python import codec
from sparring.engines.python.observations import ObservationReader
from sparring.errors import GameError
from tests.engines.python.games import VECTOR, Fixed, only, opened, play
from tests.engines.python.zoo_games import Party, Relay

SEEN = np.zeros(2, np.float32)


@pytest.fixture(autouse=True)
def no_warning_yet(monkeypatch):
    monkeypatch.setattr(codec, "_WARNED", set())


def altered(game, method, change):
    """`game`, whose `method` returns what `change` makes of its answer."""
    honest = getattr(game, method)
    setattr(game, method, lambda *args, **kwargs: change(honest(*args, **kwargs)))
    return game


def at(place, value):
    return lambda answer: (*answer[:place], value, *answer[place + 1 :])


def old_step(answer):
    return *answer[:3], answer[4]


def assert_named(game, message):
    with pytest.raises(GameError, match=message):
        play(opened(lambda: game), 2)


@pytest.mark.parametrize("wrap", ["bare", "wrapper", "vector"])
@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("reset", lambda answer: answer[0], r"an array of shape \[2\].*Return \(observation, info\)"),
        ("reset", lambda _: None, r"None. Return \(observation, info\)"),
        ("reset", lambda _: (0.5, 0.25), r"2 values .* 0.25 \(float\) as its info"),
        ("step", old_step, r"4 values \(ndarray, float, bool, dict\).*old Gym"),
        ("step", lambda _: None, r"None. Return \(observation, reward, "),
        ("step", at(4, None), r".*None as its info"),
        ("step", at(1, np.ones(3)), r"an array of shape \[3\] .* as reward"),
    ],
)
def test_a_wrong_answer_of_a_gymnasium_game_is_named_whatever_wraps_it(wrap, method, change, message):
    game = altered(Fixed(), method, change)
    if wrap != "bare":
        game = gymnasium.wrappers.TransformObservation(gymnasium.wrappers.TimeLimit(game, 9), np.copy, None)
    if wrap == "vector":
        game = SyncVectorEnv([lambda inner=game: inner])

    assert_named(game, f"Fixed's {method} returned {message}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (at(1, None), "None as reward"),
        (at(1, "won"), r"'won' \(str\) as reward"),
        (at(2, "no"), r"'no' \(str\) as terminated"),
        (at(2, 0.5), r"0.5 \(float\) as terminated"),
        (at(3, {"late": False}), r"a dict with the keys \['late'\] as truncated"),
    ],
)
def test_a_reward_or_flag_of_another_kind_is_named(change, message):
    assert_named(altered(Fixed(), "step", change), f"Fixed's step returned {message}")


def test_numbers_and_flags_may_come_as_arrays_of_one():
    game = altered(Fixed(), "step", lambda _: [SEEN, np.float32([2]), np.array([True]), 0, {}])

    steps = only(play(opened(lambda: game), 1)[1])

    assert (steps.reward.tolist(), steps.ending.tolist()) == ([2, 0], [1, 0])


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Dict(a=VECTOR), {"b": SEEN}, r"'a' .* missing .* the keys \['b'\]"),
        (
            spaces.Dict(a=VECTOR, action_mask=spaces.MultiBinary(2)),
            {"a": SEEN},
            r"'action_mask' .* keys \['a'\]",
        ),
        (VECTOR, {"a": SEEN}, r"unusable value, a dict with the keys \['a'\]"),
        (VECTOR, [None, 1], "holds None"),
        (spaces.Discrete(3), 1.5, r"1.5 \(float\): a choice is a whole number"),
        (
            spaces.Box(0, 255, (4, 4), np.uint8),
            np.full((4, 4), 0.5),
            "from 0.5 to 0.5, but it declares bytes",
        ),
        (
            spaces.Box(0, 255, (4, 4), np.uint8),
            np.full((4, 4), 300),
            "from 300 to 300, but it declares bytes",
        ),
    ],
)
def test_an_observation_that_would_be_misread_is_named(space, observation, message):
    assert_named(Fixed(space, observation=observation), message)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("reset", lambda answer: answer[0], r"reset returned an array of shape \[3, 2\]"),
        ("step", old_step, "step returned 4 values"),
        ("step", at(0, np.zeros((2, 2))), r"sent an array of shape \[2, 2\].*Return 3 rows"),
        ("step", at(1, [1, 1]), r"\(list\) as reward. Return 3 numbers"),
        ("step", at(2, [False, False]), r"\(list\) as terminated. Return 3 booleans"),
        ("step", at(2, np.ones(3, bool)), "final_obs'\\.$"),
        ("step", at(4, [{}, {}, {}]), r"\(list\) as its info"),
        ("step", at(4, {"action_mask": np.ones((4, 2))}), r"mask .* shape \[4, 2\].*Give 3 rows"),
    ],
)
def test_a_wrong_answer_of_a_vector_environment_is_named(method, change, message):
    game = SyncVectorEnv([Fixed] * 3, autoreset_mode=AutoresetMode.SAME_STEP)

    assert_named(altered(game, method, change), message)


def party(method, change):
    game = Party(dict.fromkeys(["a", "b"], (0, 9, "dies")))
    game.reset()
    if method == "step":  # Its own `reset` calls `step`.
        game.reset = lambda **_: (dict.fromkeys(game.agents, SEEN), {})
    return altered(game, method, change)


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("reset", lambda answer: answer[0], r"a dict with the keys \['a', 'b'\]. Return \(observation, info"),
        ("reset", at(0, {0: SEEN, 1: SEEN}), r".*keys \[0, 1\] as the observations.*\['a', 'b'\]"),
        ("step", old_step, "4 values"),
        ("step", at(1, [1, 1]), r"\[1, 1\] \(list\) as the rewards"),
        ("step", at(1, {0: 1, 1: 1}), r".*keys \[0, 1\] as the rewards"),
        ("step", at(1, {"a": None, "b": 1}), "None as the reward of 'a'"),
        ("step", at(2, False), r"False \(bool\) as the terminations"),
        ("step", at(2, {"__all__": True}), r".*\['__all__'\] as the terminations"),
        ("step", at(3, {"a": "no"}), r"'no' \(str\) as the truncation of 'a'"),
        ("step", at(4, {"a": None}), "None as the info of 'a'"),
    ],
)
def test_a_wrong_answer_of_a_parallel_game_is_named(method, change, message):
    assert_named(party(method, change), f"Party's {method} returned {message}")


def test_an_agent_that_acted_and_got_no_reward_is_named_once(caplog):
    play(opened(lambda: party("step", at(1, {"a": 1})), num_envs=2), 3)

    assert caplog.text.count("no reward for 'b'") == 1


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("infos", {}, r"keys \[\] in `infos`.*'p0'"),
        ("terminations", [False] * 3, r"\(list\) in `terminations`"),
        ("_cumulative_rewards", {"p0": None}, "None as the reward of 'p0'"),
    ],
)
def test_a_wrong_state_of_a_turn_based_game_is_named(attribute, value, message):
    game = Relay()

    assert_named(altered(game, "reset", lambda _: setattr(game, attribute, value)), message)


@pytest.mark.parametrize(
    ("flag", "endings", "warning"),
    [(None, [0], "None as terminated"), ({}, [0], "counts as False"), (2, [1, 0], "2 (int) as terminated")],
)
def test_a_flag_with_one_reading_is_taken_and_named_once(flag, endings, warning, caplog):
    reports = play(opened(lambda: altered(Fixed(), "step", at(2, flag))), 2)

    assert only(reports[1]).ending.tolist() == endings
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize("reward", ["1.5", torch.tensor(1.5, requires_grad=True), [1.5]])
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_reward_is_anything_that_is_one_number(reward):
    assert only(play(opened(lambda: altered(Fixed(), "step", at(1, reward))), 1)[1]).reward.tolist() == [1.5]


def test_an_info_that_is_never_read_may_be_none():
    ending = altered(Fixed(), "step", lambda _: (SEEN, 1, True, False, None))
    space = spaces.Dict(a=VECTOR, action_mask=spaces.MultiBinary(2))
    masked = Fixed(space, spaces.Discrete(2), observation={"a": SEEN, "action_mask": [1, 0]})

    assert only(play(opened(lambda: ending), 1)[1]).ending.tolist() == [1, 0]
    assert only(play(opened(lambda: altered(masked, "step", at(4, None))), 1)[1]).masks.tolist() == [[1, 0]]


def test_one_value_counts_for_every_sub_environment(caplog):
    game = altered(SyncVectorEnv([Fixed] * 3), "step", lambda answer: (answer[0], 2.0, answer[2], False, {}))

    assert only(play(opened(lambda: game), 1)[1]).reward.tolist() == [2, 2, 2]
    assert "2.0 (float) as reward. It counts for all 3" in caplog.text


def test_a_byte_image_that_comes_as_floats_may_fade_to_black():
    observer = ObservationReader("Game", spaces.Box(0, 255, (4, 4), np.uint8))

    seen = [observer.from_rows([np.full((4, 4), level)])[0].max() for level in (200.5, 0.5, -1e-9)]

    assert seen == [200, 0, 0]


def test_a_choice_may_carry_a_rounding_error_and_a_number_may_be_text():
    (choices,) = ObservationReader("Game", spaces.Discrete(4)).from_rows([0.1 * 3 * 10, 0.3 / 0.1])
    (numbers,) = ObservationReader("Game", VECTOR).from_rows([["0.5", "1"]])

    assert (choices.argmax(axis=1).tolist(), numbers.tolist()) == ([3, 3], [[0.5, 1]])
