"""The Unity Editor, or a pool of built players, as one `Env`."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from sparring import ram
from sparring.config.parameters import Sampler
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.engines.base import restart_limit
from sparring.engines.pool import own_draws
from sparring.engines.unity.conversation import Conversation, RecordBatch, Stage
from sparring.engines.unity.game import (
    UnityGame,
    end_games,
    find_player,
    player_arguments,
    prepare_log,
    start_player,
)
from sparring.engines.unity.messages import check_same_spec
from sparring.engines.unity.server import Inbox, Server, take_requests
from sparring.engines.unity.side_channels import (
    STATS,
    SideChannel,
    UserChannels,
    engine_frames,
    parameter_frames,
    read_frames,
    read_stat,
)
from sparring.errors import ConfigError, GameClosed, GameError
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Aggregation, Report, Steps

logger = logging.getLogger(__name__)

EDITOR_PORT = 5004
QUIT_SECONDS = 3.0  # What a player gets to save its files and exit.
_CHECK_SECONDS = 0.1  # How often a wait looks at the players. On Windows, Ctrl-C is seen only then.


class UnityEnv:
    """Listens and launches at once, without waiting. The first `reset` completes the handshakes.

    A report holds the games that were ready, and `step` answers just those. The others play on meanwhile.
    """

    def __init__(
        self,
        env: EnvSettings,
        engine: EngineSettings,
        *,
        seed: int,
        log_folder: Path | None,
        debug: bool = False,
        side_channels: Sequence[SideChannel] = (),
    ) -> None:
        if not env.env_path and env.num_envs != 1:
            raise ConfigError(
                "The Editor is one game. For --num-envs above 1, build a player and pass --env."
            )
        if env.base_port + env.num_envs > 2**16:
            raise ConfigError(
                f"{env.num_envs} players from port {env.base_port} on would pass 65535. Lower --base-port."
            )
        ram.require(env.num_envs * ram.GAME_PROCESS, f"{env.num_envs:,} players", "Lower --num-envs.")
        self._env, self._engine, self._seed = env, engine, seed
        self._log_folder, self._debug = log_folder, debug
        self._program = find_player(env.env_path) if env.env_path else None
        self._channels = UserChannels(side_channels)
        self._parameters: dict[str, Sampler] = {}
        self._behaviors: dict[str, BehaviorSpec] = {}
        self._announced: set[str] = set()
        self._checked_keys: dict[int, set[str]] = {}  # by game, the brains whose specs have been checked
        self._restart_times: list[list[float]] = [[] for _ in range(env.num_envs)]
        self._inbox: Inbox = SimpleQueue()
        self._games: dict[Server, UnityGame] = {}
        self._waiting: dict[UnityGame, list[RecordBatch]] = {}  # The games of the last report, in its order.
        self._sent = False  # Whether `send` has answered them.
        self._report = Report({})  # The next one, as far as it has come.
        self._next_check = 0.0
        try:
            for number in range(env.num_envs):
                self._launch(number)
        except BaseException:
            self.close()
            raise
        if self._program is None:
            logger.info(
                "Listening on port %d. Start training by pressing the Play button in the Unity Editor.",
                EDITOR_PORT,
            )

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._behaviors

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._parameters.update(parameters)
        for game in self._games.values():
            game.conversation.post(self._frames_for(game.number, parameters))

    def reset(self) -> Report:
        self._post_users_messages()
        for game in self._games.values():
            if game in self._waiting:
                game.send(game.conversation.reset())
            else:
                game.reset_later()
        return self._next_report()

    def send(self, actions: Mapping[str, Actions]) -> None:
        """Start the games' next step without waiting for it, so that the trainer can learn meanwhile.

        The next `step` must have the same actions, and then only waits.
        """
        if not self._waiting:
            raise RuntimeError("There is no report to answer: call reset() first.")
        self._post_users_messages()
        for game, entries in _split_actions(actions, self._waiting).items():
            game.send(game.conversation.step(entries))
        self._waiting, self._sent = {}, True

    def step(self, actions: Mapping[str, Actions]) -> Report:
        if not self._sent:
            self.send(actions)
        return self._next_report()

    def close(self) -> None:
        games, self._games, self._waiting = self._games, {}, {}
        end_games(games.values(), QUIT_SECONDS)

    def _launch(self, number: int, *, follows_stop: bool = False) -> UnityGame:
        env = self._env
        conversation = Conversation(
            number, seed=self._seed, num_areas=env.num_areas, float_image_order=env.float_image_order
        )
        conversation.post(engine_frames(self._engine) + self._frames_for(number, self._parameters))
        port = env.base_port + number if self._program else EDITOR_PORT
        server = Server(port, self._inbox)  # First: a game that finds no server never tries again.
        game = self._games[server] = UnityGame(
            number, port, server, conversation, env.timeout_wait, follows_stop
        )
        self._checked_keys[number] = set()
        if self._program:
            env_args = env.env_args or ()
            log = prepare_log(number, self._log_folder, env_args)
            arguments = player_arguments(number, port, self._engine, log, env_args)
            game.attach(start_player(self._program, arguments, show_output=self._debug))
        return game

    def _frames_for(self, number: int, parameters: Mapping[str, Sampler]) -> bytes:
        """The first player gets the seeds as they are. Others, and restarted ones, must not repeat its draws."""
        restarts = len(self._restart_times[number])
        return parameter_frames(own_draws(parameters, number, restarts) if number or restarts else parameters)

    def _post_users_messages(self) -> None:
        if frames := self._channels.take_frames():
            for game in self._games.values():
                game.conversation.post(frames)

    def _next_report(self) -> Report:
        """Wait until any game has records, and return those of all that have."""
        if not self._games:
            raise RuntimeError("The environment is closed.")
        self._waiting, self._sent = {}, False
        while not self._waiting:
            # All that has arrived is read before any deadline is judged: the delay may have been ours.
            for server, request in take_requests(self._inbox, _CHECK_SECONDS):
                self._receive(server, request)
            if time.monotonic() >= self._next_check:
                self._check_games()
        parts: dict[str, list[Steps]] = {}
        for batches in self._waiting.values():
            for batch in batches:
                parts.setdefault(batch.behavior, []).append(batch.steps)
        report, self._report = self._report, Report({})
        report.steps = {behavior: Steps.join(steps) for behavior, steps in parts.items()}
        return report

    def _receive(self, server: Server, request: bytes) -> None:
        game = self._games.get(server)
        if game is None:  # From a player that has since been replaced.
            return
        received, conversation = game.receive(request, self._env.unity_message_mib), game.conversation
        self._add_behaviors(game, received.batches)
        if received.side_channel:
            self._deliver(game, received.side_channel)
        if conversation.stage is Stage.GOODBYE and not game.player:
            self._await_play(game)
        elif conversation.stage is Stage.GOODBYE:
            self._restart(game, game.explain_goodbye())
        elif not game.answer_at_once(received):
            self._waiting[game] = received.batches
        elif conversation.stage is Stage.VERSIONS:
            logger.info(
                "Connected to Unity environment with package version %s and communication version %s",
                conversation.package_version,
                conversation.protocol_version,
            )

    def _add_behaviors(self, game: UnityGame, batches: list[RecordBatch]) -> None:
        checked = self._checked_keys[game.number]
        for key, behavior, spec, _, _ in batches:
            if key not in checked:
                known = self._behaviors.setdefault(behavior, spec)
                check_same_spec(behavior, known, spec, f"{key!r} of game {game.number}")
                checked.add(key)
                if key not in self._announced:
                    self._announced.add(key)
                    logger.info("Connected new brain: %s", key)

    def _deliver(self, game: UnityGame, side_channel: bytes) -> None:
        for uuid, payload in read_frames(side_channel):
            if uuid == STATS:
                stat = read_stat(payload)
                # The latest value of several games would jump between them.
                if game.number == 0 or stat.aggregation is not Aggregation.MOST_RECENT:
                    self._report.stats.append(stat)
            self._channels.deliver(uuid, payload)

    def _check_games(self) -> None:
        self._next_check = time.monotonic() + _CHECK_SECONDS
        for game in self._games.values():
            if problem := game.problem():
                self._restart(game, problem)
                return  # That took time, in which the others may have answered.

    def _await_play(self, stopped: UnityGame) -> None:
        """Listen for the Editor again. A person pressed Stop, so the restart limits do not apply."""
        del self._games[stopped.server]
        end_games([stopped], 0.0)
        game = self._launch(stopped.number, follows_stop=True)
        game.start_clock()
        if stopped.has_reported:
            self._report.restarted += (game.number,)
        logger.info(
            "The Unity Editor left Play mode. Waiting %g s (--timeout-wait) on port %d: "
            "press Play to go on, or Ctrl-C to end now.",
            game.timeout,
            game.port,
        )

    def _restart(self, game: UnityGame, problem: str) -> None:
        """Replace a failed player, or raise if that is not allowed."""
        output_tail, times = game.output_tail(), self._restart_times[game.number]
        del self._games[game.server]
        end_games([game], QUIT_SECONDS if game.has_left else 0.0)
        error = GameClosed if game.has_left else GameError
        if not game.player or not game.has_reported:
            raise error(problem + output_tail)
        if limit := restart_limit(self._env, times, time.monotonic()):
            raise error(f"{problem} It is not restarted: {limit}{output_tail}")
        logger.warning("%s Restarting it.%s", problem, output_tail)
        times.append(time.monotonic())
        self._launch(game.number).start_clock()
        self._report.restarted += (game.number,)


def _split_actions(
    actions: Mapping[str, Actions], games: Mapping[UnityGame, list[RecordBatch]]
) -> dict[UnityGame, list[bytes]]:
    """Undo the merging of games and teams, and encode each one's share."""
    entries: dict[UnityGame, list[bytes]] = {game: [] for game in games}
    used: dict[str, int] = {}
    for game, batches in games.items():
        for _, behavior, _, steps, encoder in batches:
            if deciding := len(steps) - int(np.count_nonzero(steps.ending)):
                start = used.get(behavior, 0)
                used[behavior] = end = start + deciding
                continuous, discrete = actions[behavior]
                entries[game].append(encoder.encode(continuous[start:end], discrete[start:end]))
    for behavior, count in used.items():
        if {len(column) for column in actions[behavior]} != {count}:
            raise ValueError(
                f"Behavior {behavior!r} needs one row of actions for each of {count} deciding agents."
            )
    return entries
