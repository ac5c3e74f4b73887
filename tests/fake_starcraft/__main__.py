"""The stand-in's process. It writes its id and temporary folder to `launches` in the data folder.

Quirks: `loading` answers 404 at first, `crash` exits at the third step, `silent` never answers a step, and
`stub`, `hard_reset`, `old_move` and `already_ended` are in `game.py`.
"""

import argparse
import os
import sys
from http import HTTPStatus
from pathlib import Path

from s2clientprotocol import sc2api_pb2 as api
from websockets.sync.server import serve

from tests.fake_starcraft.game import Game


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("-listen", "-port", "-dataDir", "-tempDir"):
        parser.add_argument(flag, required=True)
    parser.add_argument("-quirks", nargs="*", default=[])
    options, _ = parser.parse_known_args()
    with Path(options.dataDir, "launches").open("a", encoding="utf-8") as file:
        print(os.getpid(), options.tempDir, file=file)
    not_ready = iter(range(2 if "loading" in options.quirks else 0))

    def admit(connection, request):
        if request.path != "/sc2api" or next(not_ready, None) is not None:
            return connection.respond(HTTPStatus.NOT_FOUND, "")
        return None

    def converse(connection):
        game, steps = Game(options.quirks), 0
        while True:
            request = api.Request.FromString(connection.recv(decode=False))  # pysc2 sends text frames.
            steps += request.HasField("step")
            if request.HasField("quit"):
                os._exit(0)
            if steps == 3 and "crash" in options.quirks:
                print("out of video memory", file=sys.stderr, flush=True)
                os._exit(3)
            if not (steps and "silent" in options.quirks):
                connection.send(game.answer(request).SerializeToString())

    settings = {"process_request": admit, "ping_interval": None, "max_size": None, "compression": None}
    with serve(converse, options.listen, int(options.port), **settings) as server:
        server.serve_forever()


main()
