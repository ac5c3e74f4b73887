"""Answers the API's requests from one simulated game. It is strict, so that a client's slip is an error."""

import numpy as np
from s2clientprotocol import common_pb2, error_pb2
from s2clientprotocol import sc2api_pb2 as api

from sparring.config.starcraft import MINI_GAMES, UNIT_LAYERS, StarCraftSettings
from sparring.engines.starcraft.games import ATTACK, MOVE, NO_OP, SELECT_ARMY, SELECT_POINT, Commands
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.engines.starcraft.units import MARINE
from sparring.steps import TERMINATED

ONLY = np.array([0])
BITS = {"unit_type": 32, "unit_hit_points": 32, "selected": 1}  # as in the game; the others have 8
ALLOWED_WHEN = {
    "create_game": (api.launched, api.in_game, api.ended),
    "join_game": (api.init_game,),
    "restart_game": (api.in_game, api.ended),
    "game_info": (api.in_game, api.ended),
    "observation": (api.in_game, api.ended),
    "action": (api.in_game,),
    "step": (api.in_game,),
}


class Game:
    def __init__(self, quirks):
        self.quirks, self.status = quirks, api.launched
        self.move = 16 if "old_move" in quirks else 3794

    def answer(self, request):
        kind, response = request.WhichOneof("request"), api.Response(id=request.id)
        if kind != "ping" and self.status not in ALLOWED_WHEN.get(kind, ()):
            response.error.append(f"{kind} is not allowed while {api.Status.Name(self.status)}")
        else:
            getattr(response, kind).SetInParent()
            getattr(self, kind)(getattr(request, kind), getattr(response, kind))
            if kind == "step" and self.status == api.ended and "already_ended" in self.quirks:
                response.error.append("Game has already ended")
        response.status = self.status
        return response

    def ping(self, request, reply):
        reply.game_version, reply.base_build, reply.data_build = "4.10.0.75689", 75689, 75689

    def create_game(self, request, reply):
        self.map, self.seed = request.local_map.map_data.decode(), request.random_seed
        if self.map not in MINI_GAMES:
            reply.error, reply.error_details = reply.InvalidMapData, "not a map"
        elif [player.type for player in request.player_setup] != [api.Participant] or request.realtime:
            reply.error = reply.InvalidPlayerSetup
        else:
            self.status = api.init_game

    def join_game(self, request, reply):
        self.options, camera = request.options, request.options.feature_layer
        if request.race != common_pb2.Terran or camera.width != 24:
            reply.error = reply.MissingOptions
            return
        settings = StarCraftSettings(screen=[camera.resolution.x, camera.resolution.y])
        self.games = SimulatedGames(self.map, settings, 1, np.random.default_rng(self.seed))
        self.games.restart(ONLY)
        self.status, reply.player_id = api.in_game, 1

    def restart_game(self, request, reply):
        if "hard_reset" in self.quirks:
            self.status, reply.need_hard_reset = api.launched, True
        else:
            self.games.restart(ONLY)
            self.status = api.in_game

    def game_info(self, request, reply):
        reply.map_name = self.map
        reply.options.CopyFrom(self.options)
        reply.start_raw.map_size.x = reply.start_raw.map_size.y = 64
        reply.player_info.add(player_id=1, type=api.Participant, race_requested=common_pb2.Terran)

    def action(self, request, reply):
        for action in request.actions:
            function, mode, point = self.read(action)
            done = function is not None and self.frames().available[0, function]
            if done:
                self.games.command(ONLY, Commands(*np.array([[function], [mode], [point.x], [point.y]])))
            reply.result.append(error_pb2.Success if done else error_pb2.NotSupported)

    def read(self, action):
        select, command = (
            action.action_feature_layer.unit_selection_point,
            action.action_feature_layer.unit_command,
        )
        if action.action_feature_layer.HasField("unit_selection_point"):
            modes = [select.Select, select.Toggle, select.AllType, select.AddAllType]
            return SELECT_POINT, modes.index(select.type), select.selection_screen_coord
        if action.action_feature_layer.HasField("unit_command"):
            function = {self.move: MOVE, 3674: ATTACK}.get(command.ability_id)
            return None if command.queue_command else function, 0, command.target_screen_coord
        return SELECT_ARMY if action.action_ui.HasField("select_army") else NO_OP, 0, common_pb2.PointI()

    def step(self, request, reply):
        self.games.play(ONLY, request.count)
        if self.games.boards["ending"][0]:
            self.status = api.ended

    def observation(self, request, reply):
        board, seen, frames = self.games.boards[0], reply.observation, self.frames()
        if board["ending"]:
            reply.player_result.add(
                player_id=1, result=api.Defeat if board["ending"] == TERMINATED else api.Victory
            )
            if "stub" in self.quirks:
                seen.game_loop = 2**32 - 1
                return
        seen.game_loop, seen.player_common.player_id = board["loop"], 1
        seen.player_common.army_count = np.count_nonzero(
            self.games.units["kind"][0, : board["units"]] == MARINE
        )
        if self.options.score:
            seen.score.score = board["score"]
        if frames.available[0, MOVE]:
            for ability in (self.move, 23):
                seen.abilities.add(ability_id=ability, requires_point=True)
        for name, layer in zip(UNIT_LAYERS, frames.screen[0], strict=True):
            image, bits = getattr(seen.feature_layer_data.renders, name), BITS.get(name, 8)
            image.bits_per_pixel, (image.size.y, image.size.x) = bits, layer.shape
            image.data = (
                np.packbits(layer > 0) if bits == 1 else layer.astype("<i4" if bits == 32 else "u1")
            ).tobytes()

    def frames(self):
        return self.games.look(ONLY, 0)
