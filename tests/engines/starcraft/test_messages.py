"""Recorded messages, against pysc2's decoding of them."""

import hashlib
import json

import numpy as np
import pytest
from s2clientprotocol import common_pb2
from s2clientprotocol import sc2api_pb2 as api

from sparring.config.starcraft import SCREEN_LAYERS
from sparring.engines.starcraft import games as g
from sparring.engines.starcraft import real, units
from sparring.errors import GameError
from tests.reference_data import reference


def recorded(name, kind):
    """The message, and what pysc2 made of it."""
    expected = json.loads(reference("starcraft/expected.json").read_bytes())[name]
    return kind.FromString(reference(f"starcraft/{name}").read_bytes()), expected


def assert_same(array, expected):
    assert list(array.shape) == expected["shape"]
    assert hashlib.sha256(array.astype("<i4").tobytes()).hexdigest() == expected["sha256"]


def test_all_27_screen_layers_the_minimap_and_the_available_functions():
    response, expected = recorded("feature_obs_128.pb", api.ResponseObservation)
    seen = response.observation

    assert_same(real.decode_screen(seen, list(SCREEN_LAYERS), 128, 128), expected["feature_screen"])
    for name, layer in expected["minimap_layers"].items():
        if layer["present"]:
            assert_same(real.decode_image(getattr(seen.feature_layer_data.minimap_renders, name)), layer)
    pysc2_ids = [0, 2, 7, 331, 12]
    assert (real.available_functions(seen) == np.isin(pysc2_ids, expected["available_actions"])).all()
    with pytest.raises(GameError, match="at 128 x 128, not 64 x 64"):
        real.decode_screen(seen, ["creep"], 64, 64)


@pytest.mark.parametrize("name", ["pathing_grid", "placement_grid", "terrain_height"])
def test_images_that_are_not_square(name):
    info, expected = recorded("acropolis_game_info.pb", api.ResponseGameInfo)

    assert_same(real.decode_image(getattr(info.start_raw, name)), expected[name])


def test_an_observation_without_layers_gives_zeros_and_its_score():
    response, expected = recorded("acropolis_raw_obs.pb", api.ResponseObservation)

    assert not real.decode_screen(response.observation, list(SCREEN_LAYERS), 8, 8).any()
    assert response.observation.score.score == expected["score_cumulative"][0]


def test_actions_are_encoded_as_pysc2s_examples():
    select, expected = recorded("feature_unit_selection_point.pb", api.Action)
    (mode,), point = expected["arguments"]
    smart, expected = recorded("feature_unit_command.pb", api.Action)
    move = real.encode_action(g.MOVE, 0, *expected["arguments"][1], {16, 3794})

    assert real.encode_action(g.SELECT_POINT, mode, *point, set()) == select
    ours, theirs = (action.action_feature_layer.unit_command for action in (move, smart))
    assert (ours.ability_id, ours.target_screen_coord) == (3794, theirs.target_screen_coord)


def test_the_simulated_fighters_are_those_of_the_games_catalogue():
    data, _ = recorded("unit_data_subset.pb", api.ResponseData)

    for kind in (units.MARINE, units.ROACH):
        (unit,) = [each for each in data.units if each.unit_id == units.TYPE_ID[kind]]
        ours = [units.SPEED * 16, units.ARMOUR, units.DAMAGE, units.RANGE, units.RELOAD / 16]
        (weapon,) = unit.weapons
        theirs = [unit.movement_speed, unit.armor, weapon.damage, weapon.range, weapon.speed]
        assert [column[kind] for column in ours] == pytest.approx(theirs, abs=1e-3)


def test_bits_come_highest_first_without_their_padding_and_a_short_image_is_refused():
    image = common_pb2.ImageData(bits_per_pixel=1, size={"x": 3, "y": 2}, data=bytes([0b100_011_11]))

    assert real.decode_image(image).tolist() == [[1, 0, 0], [0, 1, 1]]
    image.bits_per_pixel = 8
    with pytest.raises(GameError, match="1 bytes for 6 pixels"):
        real.decode_image(image)
