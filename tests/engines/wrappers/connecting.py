"""The fake game as the Editor or as a player, on a loopback port of the test's own."""

from contextlib import closing, contextmanager
from unittest import mock

from tests.fake_unity.client import free_ports, playing
from tests.fake_unity.launcher import write_player


@contextmanager
def in_editor(wrapper, scene, **arguments):
    """Yields the environment, and what the game has seen."""
    port = free_ports()
    with (
        mock.patch("sparring.engines.unity.env.EDITOR_PORT", port),
        playing(port, scene) as result,
        closing(wrapper(**arguments)) as env,
    ):
        yield env, result
    assert not result.faults


def player(folder):
    return write_player(folder)
