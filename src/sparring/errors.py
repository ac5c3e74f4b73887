"""Failures that a user can mend. A message says where, what, and what to do."""


class SparringError(Exception):
    """Base of every error that the command line prints without a traceback."""

    exit_status = 1


class ConfigError(SparringError):
    """A setting, flag or argument is wrong."""

    exit_status = 2


class RewardTooLow(SparringError):
    """A model was scored without a hitch, and did not reach what was asked of it."""

    exit_status = 3


class GameError(SparringError):
    """A game cannot be started, has failed, or sends something unusable."""


class GameClosed(GameError):
    """The game said goodbye: Stop was pressed in the Editor, or the player quit."""


class GameUnusable(GameError):
    """The game runs, but most of what it sends is lost. Starting it again would not help."""


class CheckpointError(SparringError):
    """A checkpoint or model cannot be read or written, or does not fit the game."""


class ExportError(SparringError):
    """A policy cannot be written as a model that its game runs."""
