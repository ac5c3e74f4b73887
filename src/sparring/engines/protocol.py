"""What the trainer needs of a game."""

from collections.abc import Mapping
from typing import Protocol

from sparring.config.parameters import Sampler
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Report


class Env(Protocol):
    """A game, or a pool of games, whose agents report at their own pace and restart by themselves.

    The arrays in a report belong to the caller: the game never writes to them again.
    """

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        """The behaviors met so far, by name. One may first appear in any report."""

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Set environment parameters. They take effect with the next `reset` or `step`."""

    def reset(self) -> Report:
        """Start new episodes for all agents. Those under way get no ending."""

    def step(self, actions: Mapping[str, Actions]) -> Report:
        """Answer the last report and wait for the next. Behaviors with no deciding agent are left out."""

    def close(self) -> None:
        """Release processes and ports. Safe to call twice, and after an error."""
