"""Between the game's protobuf messages and arrays."""

from collections.abc import Sequence

import numpy as np
from s2clientprotocol import common_pb2 as common
from s2clientprotocol import sc2api_pb2 as api
from s2clientprotocol import spatial_pb2 as spatial

from sparring.config.starcraft import StarCraftSettings
from sparring.engines.starcraft.games import (
    ATTACK,
    CAMERA_WIDTH,
    FUNCTIONS,
    MOVE,
    SELECT_ARMY,
    SELECT_POINT,
)
from sparring.errors import GameError
from sparring.steps import Array

_MOVES = (3794, 16)  # ability ids: the generic one, and the one of builds before 4.7.1
_ATTACKS = (3674, 23)
_PIXEL_TYPES = {8: "u1", 32: "<i4"}
_LARGEST = np.iinfo(np.int16).max


def interface_options(settings: StarCraftSettings) -> api.InterfaceOptions:
    size = common.Size2DI(x=settings.screen[0], y=settings.screen[1])
    camera = api.SpatialCameraSetup(width=CAMERA_WIDTH, resolution=size, minimap_resolution=size)
    return api.InterfaceOptions(score=True, feature_layer=camera)


def encode_action(function: int, mode: int, x: int, y: int, abilities: set[int]) -> api.Action:
    """One row of `Commands`, given the ids of the abilities that the last observation listed."""
    action, point = api.Action(), common.PointI(x=x, y=y)
    if function == SELECT_ARMY:
        action.action_ui.select_army.selection_add = False
    elif function == SELECT_POINT:
        selection = action.action_feature_layer.unit_selection_point
        selection.selection_screen_coord.CopyFrom(point)
        selection.type = spatial.ActionSpatialUnitSelectionPoint.Type.ValueType(mode + 1)  # It counts from 1.
    elif function in (MOVE, ATTACK):
        command, (generic, older) = action.action_feature_layer.unit_command, _MOVES
        move = generic if generic in abilities else older
        command.ability_id, command.queue_command = move if function == MOVE else _ATTACKS[0], False
        command.target_screen_coord.CopyFrom(point)
    return action


def listed_abilities(observation: api.Observation) -> set[int]:
    return {ability.ability_id for ability in observation.abilities}


def available_functions(observation: api.Observation) -> Array:
    """[FUNCTIONS] bool."""
    abilities, available = listed_abilities(observation), np.ones(FUNCTIONS, np.bool_)
    available[SELECT_ARMY] = observation.player_common.army_count > 0
    available[MOVE], available[ATTACK] = not abilities.isdisjoint(_MOVES), not abilities.isdisjoint(_ATTACKS)
    return available


def decode_screen(observation: api.Observation, names: Sequence[str], width: int, height: int) -> Array:
    """[layers, height, width] int16. A layer that the game's build lacks is zero."""
    screen = np.zeros((len(names), height, width), np.int16)
    for name, layer in zip(names, screen, strict=True):
        image = getattr(observation.feature_layer_data.renders, name)
        if (size := (image.size.x, image.size.y)) == (width, height):
            layer[:] = decode_image(image).astype(np.int32).clip(0, _LARGEST)
        elif size != (0, 0):
            raise GameError(
                f"StarCraft II sent the layer {name} at {size[0]} x {size[1]}, not {width} x {height}. "
                "Set env_settings.starcraft.screen to a size that it supports."
            )
    return screen


def decode_image(image: common.ImageData) -> Array:
    """[height, width] integers."""
    bits, pixels = image.bits_per_pixel, image.size.x * image.size.y
    if bits not in (1, *_PIXEL_TYPES) or len(image.data) * 8 < pixels * bits:
        raise GameError(
            f"StarCraft II sent an image that cannot be read: {len(image.data)} bytes for {pixels} pixels "
            f"of {bits} bits. Use another version of the game."
        )
    if bits == 1:
        values = np.unpackbits(np.frombuffer(image.data, np.uint8), count=pixels)
    else:
        values = np.frombuffer(image.data, _PIXEL_TYPES[bits], pixels)
    return values.reshape(image.size.y, image.size.x)
