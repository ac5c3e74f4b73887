import json

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sparring
from sparring.config.load import load_settings
from sparring.steps import Aggregation, Stat
from sparring.training.curriculum import BehaviorProgress, Lessons
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import quick_settings


def curriculum(*criteria, name="height"):
    """The parameter is the lesson's number."""
    lessons = [
        {"name": f"L{number}", "value": number, "completion_criteria": {"behavior": "A", **each}}
        for number, each in enumerate(criteria)
    ]
    last = {"name": "last", "value": len(criteria)}
    return {"environment_parameters": {name: {"curriculum": [*lessons, last]}}}


def changes(game):
    """The exchange at which each value was sent. Four episodes end at every fifth exchange."""
    return [(when, sent["height"].value) for when, sent in game.parameters]


def paying(reward=1, grouped=False, **game):
    return ShapedGame(Side("A", HYBRID, grouped=grouped, last_reward=reward), **game)


PLAIN = {"signal_smoothing": False, "threshold": 0.9}


@pytest.mark.parametrize(
    ("criteria", "game", "passes_at"),
    [
        (PLAIN, {}, 5),
        (PLAIN | {"min_lesson_length": 9}, {}, 15),
        (PLAIN | {"threshold": 1}, {}, None),
        ({"threshold": 0.95}, {}, 7),  # Smoothed: 0.75, 0.9375, 0.984.
        ({"measure": "progress", "threshold": 0.5}, {}, 25),
        ({"measure": "progress", "threshold": 0.1, "min_lesson_length": 24}, {}, 30),
        (PLAIN, {"grouped": True}, None),
        (PLAIN | {"measure": "group_reward"}, {"grouped": True}, 5),
    ],
)
def test_a_lesson_ends_when_its_measure_exceeds_the_threshold(play, criteria, game, passes_at):
    play(game := paying(**game), curriculum(criteria))

    assert changes(game) == [(0, 0)] + ([] if passes_at is None else [(passes_at, 1)])


@pytest.mark.parametrize(
    ("aggregation", "measure"), [(Aggregation.AVERAGE, 4), (Aggregation.MOST_RECENT, 2), (Aggregation.SUM, 2)]
)
def test_a_statistic_is_judged_as_it_is_aggregated_and_a_sum_by_episode(play, aggregation, measure):
    game = paying(stats=[Stat("Goals", 6, aggregation), Stat("Goals", 2, aggregation), Stat("Other", 99)])
    criteria = {"measure": "statistic", "statistic": "Goals", "min_lesson_length": 8}

    play(game, curriculum(criteria | {"threshold": measure - 0.01}, criteria | {"threshold": measure}))

    assert changes(game) == [(0, 0), (10, 1)]


def test_a_lesson_can_wait_for_a_rating(play):
    game = ShapedGame(Side("A", HYBRID, 4, 0, last_reward=1), Side("A", HYBRID, 4, 1, last_reward=-1))

    play(
        game,
        curriculum({"measure": "elo", "threshold": 1205}),
        self_play={"play_against_latest_model_ratio": 0},
    )

    assert changes(game) == [(0, 0), (15, 1)]  # A win is worth just under 0.5.


def test_each_lesson_needs_fresh_episodes_and_may_reset_the_game(play):
    criteria = PLAIN | {"min_lesson_length": 8}

    result = play(game := paying(), curriculum(criteria, criteria | {"require_reset": True}))

    assert changes(game) == [(0, 0), (10, 1), (20, 2)] and game.resets == 2
    lines = map(json.loads, (result.folder / "metrics.jsonl").read_bytes().splitlines())
    assert [line["tags"]["Environment/Lesson Number/height"] for line in lines] == [1, 2, 2, 2]


def test_a_resumed_run_starts_in_the_lesson_that_it_had_reached(play):
    lessons = curriculum(PLAIN, PLAIN | {"threshold": 5})
    play(paying(), lessons)

    result = play(game := paying(0), lessons, resume=True, max_steps=300)

    assert changes(game) == [(0, 1)]
    assert json.loads((result.folder / "run_logs/training_status.json").read_bytes())["height"] == {
        "lesson_num": 1
    }


def test_the_live_view_is_told_how_far_the_next_lesson_is():
    criteria = {"measure": "progress", "threshold": 0.5, "min_lesson_length": 10}
    lessons = Lessons(
        load_settings({"default_settings": {}} | curriculum(criteria)).environment_parameters, 0, {}
    )

    lessons.advance({"A": BehaviorProgress(0.25, None)})

    assert lessons.describe() == ["height: L0 (1/2), progress 0.25 of 0.5, episodes 0 of 10"]


class Corridor(gymnasium.Env):
    """Reach the end for 1; a single step back ends the episode. By chance, 20 steps succeed once in a million."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    length = 20

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observation_space.high, {}

    def step(self, action):
        self.place += action
        arrived = self.place >= self.length
        return self.observation_space.high, float(arrived), arrived or not action, False, {}


def test_a_curriculum_teaches_a_gymnasium_game_that_is_hopeless_without_one(tmp_path):
    criteria = {"behavior": "Corridor", "threshold": 0.8, "min_lesson_length": 20}
    lessons = [{"name": "short", "value": 2, "completion_criteria": criteria}, {"name": "long", "value": 20}]
    settings = quick_settings(8000, hyperparameters={"beta": 0})
    taught = settings | {"environment_parameters": {"length": {"curriculum": lessons}}}

    def score(run_id, settings):
        result = sparring.train(
            Corridor, settings, results_dir=tmp_path, run_id=run_id, seed=1, verbose=False
        )
        return sparring.evaluate(result.folder, Corridor, seed=1)["Corridor"].mean_reward

    assert score("taught", taught) > 0.8 and score("alone", settings) < 0.1


def test_a_checkpoint_is_scored_in_the_lesson_that_it_reached_and_a_model_in_the_last(play):
    lessons = curriculum(PLAIN, PLAIN | {"threshold": 5})
    result = play(paying(), lessons)
    play(paying(), resume=True, max_steps=220)  # A config that forgets the curriculum loses nothing.
    game = paying()

    for model in (result.folder, result.models["A"]):
        sparring.evaluate(model, game, {"default_settings": {}} | lessons, episodes=4)

    assert [value for _, value in changes(game)] == [1, 2]


class Dock(gymnasium.Env):
    """One step: name the sign of the observation. The reward hints at that, and only `info` says so outright."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)
    bonus = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return np.float32([2 * self.side - 1]), {}

    def step(self, action):
        docked = action == self.side
        return np.float32([0]), docked - 5.0, True, False, {"is_success": docked, "bonus": self.bonus}


def test_a_lesson_can_wait_for_a_python_games_is_success_which_the_logs_show(tmp_path):
    tag, lesson = "Info/is_success", "Environment/Lesson Number/bonus"
    criteria = {"behavior": "Dock", "measure": "statistic", "statistic": tag}
    lessons = curriculum(criteria | {"threshold": 0.9, "min_lesson_length": 200}, name="bonus")

    settings = quick_settings(4000, summary_freq=250) | lessons
    folder = sparring.train(Dock, settings, results_dir=tmp_path, seed=1, verbose=False).folder

    rows = [json.loads(line)["tags"] for line in (folder / "metrics.jsonl").read_bytes().splitlines()]
    passed = [row[lesson] for row in rows].index(1)
    assert rows[0][tag] == pytest.approx(0.5, abs=0.1) and passed > 1 and rows[passed + 1][tag] > 0.9
    assert (rows[passed - 1]["Info/bonus"], rows[-1]["Info/bonus"]) == (0, 1)
    curve = EventAccumulator(str(folder / "Dock")).Reload().Scalars(tag)
    assert [point.value for point in curve] == pytest.approx([row[tag] for row in rows])


def test_a_statistic_of_one_behavior_counts_for_no_other(play):
    stats = [Stat("Info/won", 0, behavior="A"), Stat("Info/won", 1, behavior="B")]
    game = ShapedGame(Side("A", HYBRID), Side("B", HYBRID), stats=stats)

    result = play(game, curriculum({"measure": "statistic", "statistic": "Info/won", "threshold": 0.1}))

    rows = map(json.loads, (result.folder / "metrics.jsonl").read_bytes().splitlines())
    assert {(row["behavior"], row["tags"]["Info/won"]) for row in rows} == {("A", 0), ("B", 1)}
    assert changes(game) == [(0, 0)]
