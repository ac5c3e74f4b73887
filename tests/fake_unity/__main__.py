"""The fake game as a player."""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path

import grpc

from tests.fake_unity.client import GOODBYE, Client
from tests.fake_unity.scenes import SCENES

FAILURES = {
    "exit": "exits before it connects",
    "absent": "never connects",
    "crash": "exits without a word",
    "hang": "falls silent; with --after 0, it is a game that asks for no decision",
    "quit": "says goodbye",
    "garbage": "sends bytes that are no message",
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", dest="port", type=int, required=True)
    parser.add_argument("-nographics", action="store_true")
    parser.add_argument("-batchmode", action="store_true")
    parser.add_argument("-logFile", "-logfile", dest="log", type=Path)
    parser.add_argument("--scene", choices=SCENES, default="balance")
    parser.add_argument("--agents", type=int, help="not for the scene oddities")
    parser.add_argument("--delay", type=float, default=0.0, help="seconds that each step takes")
    parser.add_argument("--report", help="JSON file for the score and clock; {port} stands for the port")
    parser.add_argument("--fail", choices=FAILURES, help="; ".join(map(": ".join, FAILURES.items())))
    parser.add_argument("--after", type=int, default=0, help="exchanges before the failure")
    parser.add_argument("--fail-port", type=int, help="only the player on this port fails")
    parser.add_argument("--fail-once", type=Path, help="fail only if this file is absent, and create it")
    return parser.parse_args()


def choose_failure(options):
    if options.fail_port not in (None, options.port) or (options.fail_once and options.fail_once.exists()):
        return None
    if options.fail_once:
        options.fail_once.touch()
    return options.fail


def play(client, options, failure):
    scene = SCENES[options.scene](*([options.agents] if options.agents else []))
    if failure == "exit":
        sys.exit("fake_unity: a library is missing")
    if failure != "absent" and not (
        client.shake_hands() and client.play(scene, options.after if failure else float("inf"), options.delay)
    ):
        return
    if failure == "crash":
        sys.exit(3)
    if failure in ("hang", "absent"):
        time.sleep(120)  # Not for ever, in case a failing test leaves it behind.
    else:
        client.call(GOODBYE if failure == "quit" else b"\xff\xff\xff")


def main():
    options = parse_arguments()
    failure = choose_failure(options)
    if options.log:
        options.log.write_text(f"fake_unity: process {os.getpid()}, failure {failure}\n", encoding="utf-8")
    client = Client(options.port)
    try:
        with contextlib.suppress(grpc.RpcError):  # A real player also quits when the trainer has gone.
            play(client, options, failure)
    finally:
        if options.report:
            summary = client.result.summary() | {"arguments": sys.argv[1:]}
            report = Path(options.report.replace("{port}", str(options.port)))
            report.write_text(json.dumps(summary), encoding="utf-8")


if __name__ == "__main__":
    main()
