"""A person at the Editor, who presses Stop and then Play again."""

import contextlib
import time

from tests.fake_unity.client import GOODBYE, Client, in_thread
from tests.fake_unity.scenes import Balance


def play_and_stop(client, exchanges):
    if client.shake_hands() and client.play(Balance(), exchanges):
        client.call(GOODBYE)


def stopping(port, stops, caplog, come_back=True):
    """Press Stop after each of these numbers of exchanges, and Play once the log asks for it.

    Yields the Result of the last Play, which goes on until the trainer closes.
    """

    def script(last):
        deadline = time.monotonic() + 60
        for earlier, exchanges in enumerate(stops):
            with contextlib.closing(Client(port)) as client:
                play_and_stop(client, exchanges)
            while caplog.text.count("press Play to go on") == earlier and time.monotonic() < deadline:
                time.sleep(0.01)
        if come_back and last.shake_hands():
            last.play(Balance())

    return in_thread(port, script)
