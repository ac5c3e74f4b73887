import signal

import pytest

from sparring.fast.threads import modest_threads


@pytest.fixture(autouse=True, scope="session")
def few_threads():
    """As in training. The networks here are tiny, and more threads only make them slower."""
    with modest_threads():
        yield


@pytest.fixture(autouse=True, scope="session")
def heed_ctrl_c():
    """A job in the background starts with it ignored, and so would every trainer that a test interrupts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
