"""The installed game as `Games`. It has been run against a stand-in only, never against StarCraft II itself."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from s2clientprotocol import common_pb2 as common
from s2clientprotocol import error_pb2
from s2clientprotocol import sc2api_pb2 as api
from s2clientprotocol import spatial_pb2 as spatial

from sparring.config.starcraft import StarCraftSettings
from sparring.engines.starcraft.connection import Connection, GameMap, find_install, read_map
from sparring.engines.starcraft.games import (
    ATTACK,
    CAMERA_WIDTH,
    FUNCTIONS,
    MOVE,
    NO_OP,
    OWN,
    SELECT_ARMY,
    SELECT_POINT,
    Commands,
    Frames,
)
from sparring.errors import GameError
from sparring.processes import free_ports
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Array

_STUB_LOOP = 2**32 - 1  # marks a last observation that holds nothing but the result

_MOVES = (3794, 16)  # ability ids: the generic one, and the one of builds before 4.7.1
_ATTACKS = (3674, 23)
_PIXEL_TYPES = {8: "u1", 32: "<i4"}
_LARGEST = np.iinfo(np.int16).max


class RealGames:
    """One process a game. All get their commands before any is waited for, so they step side by side."""

    def __init__(
        self, name: str, settings: StarCraftSettings, count: int, *, seed: int, timeout: float
    ) -> None:
        self.count = count
        install = find_install()
        game_map = read_map(install.root, name)
        with ExitStack() as stack:
            connections = []
            for port in free_ports(count):
                connections.append(Connection(install, port, timeout))
                stack.callback(connections[-1].close)
            self._games = [
                _RealGame(connection, game_map, settings, seed + index)
                for index, connection in enumerate(connections)
            ]
            self._running = stack.pop_all()

    def restart(self, games: Array) -> Frames:
        return _join([self._games[game].restart() for game in games])

    def step(self, games: Array, commands: Commands) -> Frames:
        for game, command in zip(games, np.stack(commands, axis=1).tolist(), strict=True):
            self._games[game].begin_step(*command)
        return _join([self._games[game].finish_step() for game in games])

    def close(self) -> None:
        self._running.close()


class _RealGame:
    """One game, from episode to episode."""

    def __init__(
        self, connection: Connection, game_map: GameMap, settings: StarCraftSettings, seed: int
    ) -> None:
        self._connection, self._map, self._settings, self._seed = connection, game_map, settings, seed
        self._seen: api.Observation | None = None
        self._unanswered = 0
        connection.connect()
        connection.ask("ping")
        self._create()

    def restart(self) -> Frames:
        if self._seen is not None and self._connection.ask("restart_game").need_hard_reset:
            self._seed = (self._seed + 2**16) % 2**32  # The same seed would repeat the episodes.
            self._create()
        self._seen = self._connection.ask("observation").observation
        return self._frames(self._seen, 0.0, DECIDING, 0)

    def begin_step(self, function: int, mode: int, x: int, y: int) -> None:
        assert self._seen is not None
        width, height = self._settings.screen
        if not (0 <= x < width and 0 <= y < height):  # The game would not say so.
            raise GameError(f"The point ({x}, {y}) is off the {width} x {height} screen.")
        self._unanswered = 2
        if function != NO_OP:
            action = encode_action(function, mode, x, y, listed_abilities(self._seen))
            self._connection.send("action", actions=[action])
            self._unanswered += 1
        self._connection.send("step", count=self._settings.step_mul)
        self._connection.send("observation")

    def finish_step(self) -> Frames:
        assert self._seen is not None
        responses = [self._connection.receive() for _ in range(self._unanswered)]
        outcome, score_before = responses[-1].observation, self._seen.score.score
        refused = any(result != error_pb2.Success for result in responses[0].action.result)
        if outcome.observation.game_loop != _STUB_LOOP:
            self._seen = outcome.observation
        reward = self._seen.score.score - score_before
        return self._frames(self._seen, reward, _ending(outcome), int(refused or bool(outcome.action_errors)))

    def _create(self) -> None:
        ask, players = self._connection.ask, [api.PlayerSetup(type=api.Participant)]
        game_map = api.LocalMap(map_path=self._map.path, map_data=self._map.data)
        ask("create_game", local_map=game_map, player_setup=players, realtime=False, random_seed=self._seed)
        ask("join_game", race=common.Terran, options=interface_options(self._settings))
        size = ask("game_info").options.feature_layer.resolution
        if [size.x, size.y] != self._settings.screen:
            raise GameError(
                f"StarCraft II offers a screen of {[size.x, size.y]}, not {self._settings.screen}. "
                "Change env_settings.starcraft.screen."
            )

    def _frames(self, seen: api.Observation, reward: float, ending: int, refused: int) -> Frames:
        names = [*self._settings.layers, "player_relative"]
        layers = decode_screen(seen, names, *self._settings.screen)[None]
        own, available = layers[:, -1].reshape(1, -1) == OWN, available_functions(seen)[None]
        rewards, endings = np.array([reward], np.float32), np.array([ending], np.int8)
        return Frames(layers[:, :-1], own, available, rewards, endings, refused)


def _ending(outcome: api.ResponseObservation) -> int:
    """The game gives a result for its timer too. Only the loss of every unit leaves no future."""
    if not outcome.player_result:
        return DECIDING
    player = outcome.observation.player_common
    if outcome.observation.game_loop == _STUB_LOOP:
        lost = any(each.player_id == 1 and each.result == api.Defeat for each in outcome.player_result)
    else:
        lost = not (player.army_count or player.food_workers)
    return TERMINATED if lost else TRUNCATED


def _join(parts: list[Frames]) -> Frames:
    *columns, refused = zip(*parts, strict=True)
    screen, own, available, reward, ending = map(np.concatenate, columns)
    return Frames(screen, own, available, reward, ending, sum(refused))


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
