"""A model meets a game whose keys have been renamed or reordered, or whose ranges have changed."""

import json
import logging
import shutil
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium import spaces

import sparring
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import load_models
from sparring.cli.main import main
from tests.engines.python.games import VECTOR, Fixed
from tests.tiny_games import quick_settings

SEES = {"door": VECTOR, "key": VECTOR, "map": spaces.Box(-1, 1, (3,)), "room": spaces.Discrete(4, start=1)}
DOES = {
    "aim": spaces.Box(-2, 2, (1,)),
    "jump": spaces.Discrete(2),
    "move": spaces.Discrete(3, start=-1),
    "push": spaces.Box(-2, 2, (1,)),
    "use": spaces.Discrete(2),
}


def renamed(entries, **names):
    return {names.get(key, key): value for key, value in entries.items()}


def backwards(entries):
    return spaces.Dict(list(entries.items())[::-1])


def game(sees=SEES, does=DOES):
    sees, does = (each if isinstance(each, spaces.Space) else spaces.Dict(each) for each in (sees, does))
    return gymnasium.wrappers.TimeLimit(Fixed(sees, does), 2)


def train(folder, env, **options):
    settings = quick_settings(1, copies=1)
    return sparring.train(lambda: env, settings, results_dir=folder, seed=1, verbose=False, **options)


def load(model, env):
    return sparring.load(model, env.observation_space, env.action_space, deterministic=True)


def actions(model, env, **names):
    """What the model does in a few fixed situations, under the names that it was trained with."""
    agent, situations, back = (
        load(model, env),
        spaces.Dict(SEES, seed=0),
        {new: old for old, new in names.items()},
    )
    mask = renamed({"jump": [0, 1], "move": [1, 0, 1], "use": [1, 0]}, **names)
    done = [renamed(agent.act(renamed(situations.sample(), **names), mask), **back) for _ in range(8)]
    return np.array([[np.ravel(action[key])[0] for key in DOES] for action in done])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results"), game())


@pytest.fixture(params=["checkpoint", "onnx"])
def model(run, request):
    return run.folder if request.param == "checkpoint" else run.models["Fixed"]


@pytest.fixture
def resume(run, tmp_path):
    shutil.copytree(run.folder, tmp_path / "ppo")
    return lambda env: train(tmp_path, env, resume=True)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sparring"), "propagate", True)
    return caplog


def with_metadata(source, target, text):
    model = onnx.load(source)
    del model.metadata_props[:]
    if text is not None:
        model.metadata_props.add(key="sparring", value=text)
    onnx.save(model, target)
    return target


def test_reordered_keys_and_their_masks_are_matched_by_name(model):
    rotated = spaces.Dict([(key, DOES[key]) for key in ("move", "push", "use", "aim", "jump")])
    shuffled = spaces.Dict([(key, SEES[key]) for key in ("key", "map", "door", "room")])
    wanted = actions(model, game())

    for changed in (game(backwards(SEES), backwards(DOES)), game(shuffled, rotated)):
        np.testing.assert_array_equal(actions(model, changed), wanted)
        assert sparring.evaluate(model, lambda env=changed: env, episodes=1)["Fixed"].episodes == 1


def test_a_renamed_key_that_cannot_be_mistaken_is_followed_with_a_warning(model, log):
    names = {"map": "atlas", "move": "walk"}

    found = actions(model, game(renamed(SEES, **names), renamed(DOES, **names)), **names)

    np.testing.assert_array_equal(found, actions(model, game()))
    assert "'atlas' is taken for the model's 'map'" in log.text and "'walk' is taken" in log.text


@pytest.mark.parametrize(
    ("sees", "does", "message"),
    [
        (renamed(SEES, door="target"), DOES, "no sensor 'door'.*'target'"),
        (renamed(SEES, door="z", key="y"), DOES, r"which of \['y', 'z'\] is which of \['door', 'key'\]"),
        (SEES | {"room": spaces.Discrete(4)}, DOES, "'room' has other choices"),
        (SEES | {"room": spaces.MultiDiscrete([2, 2])}, DOES, "'room' has other choices"),
        (SEES, renamed(DOES, aim="turn"), "no action 'aim'.*'turn'"),
        (SEES, DOES | {"aim": spaces.Box(-2, 2, (1,), np.int64)}, "float32 .* has become .* int64"),
        (SEES, DOES | {"move": spaces.Discrete(3)}, "from -1 to 1 has become .* from 0 to 2"),
    ],
)
def test_a_change_that_would_scramble_or_shift_values_is_refused(model, sees, does, message):
    with pytest.raises(sparring.SparringError, match=message):
        sparring.evaluate(model, lambda: game(sees, does), episodes=1)
    with pytest.raises(sparring.SparringError, match=message):
        load(model, game(sees, does))


def test_other_bounds_are_followed_with_a_warning(model, log):
    found = actions(model, game(SEES, DOES | {"aim": spaces.Box(-1, 1, (1,))}))

    np.testing.assert_allclose(found * [2, 1, 1, 1, 1], actions(model, game()), atol=1e-6)
    assert "from -2 to 2 has become 'aim' [1] float32 from -1 to 1" in log.text


def test_tuples_and_flattened_choices_are_matched_by_position(model, resume, log):
    sees = spaces.Tuple([*list(SEES.values())[:3], spaces.Box(0, 1, (4,))])
    changed, seen = game(sees, spaces.Tuple(DOES.values())), spaces.Dict(SEES, seed=0).sample()

    found = load(model, changed).act((seen["door"], seen["key"], seen["map"], np.eye(4)[seen["room"] - 1]))

    assert found == tuple(load(model, game()).act(seen).values())
    assert "'observation.0' is taken for the model's 'door'" in log.text and "one-hot" in log.text
    resume(changed)


def test_actions_without_keys_may_be_split_into_parts(tmp_path, log):
    run = train(tmp_path, whole := game(VECTOR, spaces.MultiDiscrete([5, 5, 3])))
    split = game(VECTOR, spaces.Tuple(map(spaces.Discrete, [5, 5, 3])))

    assert load(run.folder, split).act(np.ones(2)) == tuple(load(run.folder, whole).act(np.ones(2)))
    train(tmp_path, split, resume=True)
    assert "matched by position" in log.text and "The game has changed" in log.text


def test_a_sole_sensor_and_a_sole_action_may_change_their_names_and_precision(tmp_path, log):
    run = train(tmp_path, game(VECTOR, spaces.Box(-0.1, 0.1, (1,))))
    log.clear()

    agent = load(run.folder, game({"place": VECTOR}, {"push": spaces.Box(-0.1, 0.1, (1,), np.float64)}))

    assert abs(agent.act({"place": np.ones(2)})["push"]) <= 0.1 and not log.records


def test_sensors_that_unity_has_sorted_anew_are_refused_since_it_would_not_follow_the_names(model):
    models = load_models(model, deterministic=True, seed=0)
    door, key, *rest = models[0].spec.sensors
    in_unity = type(models[0].spec)((key, door, *rest), 2, (2, 3, 2))

    with pytest.raises(sparring.SparringError, match="Unity feeds a model by position"):
        Lineup(models).model_for("Fixed", SimpleNamespace(behaviors={"Fixed": in_unity}))
    nameless = replace(in_unity, sensors=tuple(replace(each, name="") for each in in_unity.sensors))
    assert (
        Lineup(models).model_for("Fixed", SimpleNamespace(behaviors={"Fixed": nameless})).actor
        is models[0].actor
    )


def test_inspect_shows_the_names_and_the_action_mapping(model, capsys):
    assert main(["inspect", str(model), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert [sensor["name"] for sensor in found["sensors"]] == list(SEES)
    assert [(each["name"], each["low"], each["high"]) for each in found["actions"]][::2] == [
        ("aim", [-2], [2]),
        ("move", [-1], [1]),
        ("use", [0], [1]),
    ]

    assert main(["inspect", str(model)]) == 0
    printed = capsys.readouterr().out
    assert "'aim' [1] float32 from -2 to 2" in printed and "'room' [] choices from 1 to 4" in printed


def test_a_model_without_metadata_plays_by_position_and_says_so(run, tmp_path, log):
    bare = with_metadata(run.models["Fixed"], tmp_path / "bare.onnx", None)

    np.testing.assert_array_equal(actions(bare, game()), actions(run.models["Fixed"], game()))
    assert "matched by position" in log.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "version 2.*Upgrade"),
        ("{", "damaged"),
        ('{"version": 1, "sensors": ["one"], "one_hots": [], "actions": []}', "another model's"),
    ],
)
def test_metadata_that_cannot_be_trusted_is_refused(run, tmp_path, text, message):
    with pytest.raises(sparring.SparringError, match=message):
        load(with_metadata(run.models["Fixed"], tmp_path / "odd.onnx", text), game())


def test_training_on_follows_a_renamed_key(run, log):
    settings = quick_settings(1, copies=1) | {"checkpoint_settings": {"initialize_from": "ppo"}}
    changed = game(renamed(SEES, door="target"))

    later = sparring.train(
        lambda: changed, settings, results_dir=run.folder.parent, run_id="on", verbose=False
    )

    np.testing.assert_allclose(
        actions(later.folder, changed, door="target"), actions(run.folder, game()), atol=1e-5
    )
    assert "'door' [2]" in log.text


@pytest.mark.parametrize(
    ("sees", "does", "message"),
    [
        (renamed(SEES, door="z", key="y"), DOES, "Rename one at a time"),
        (SEES | {"room": spaces.Discrete(5)}, DOES, "'room' stand for other choices"),
        (SEES, backwards(DOES), "'aim' has gone, shrunk or moved"),
        (SEES, renamed(DOES, aim="turn"), "'aim' has gone, shrunk or moved"),
        (SEES, DOES | {"act": spaces.Box(0, 1, (1,))}, "'aim' has gone, shrunk or moved"),
    ],
)
def test_resuming_refuses_to_guess(resume, sees, does, message):
    with pytest.raises(sparring.SparringError, match=message):
        resume(game(sees, does))


def test_resuming_names_bounds_that_are_all_that_has_changed(resume, log):
    resume(game(SEES, DOES | {"aim": spaces.Box(0, 9, (1,))}))

    assert "from 0 to 9" in log.text
