"""Command-line flags. Only the standard library is imported here, so that `--help` is instant."""

import argparse
import logging
from pathlib import Path
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)


class Flag(NamedTuple):
    """A flag and the setting it overrides. The settings models convert and check its value."""

    name: str
    metavar: str | None  # None for a switch.
    help: str
    key: str | None = None  # Where it is not the name with underscores.

    @property
    def dest(self) -> str:
        return self.key or self.name.removeprefix("--").replace("-", "_")


class Group(NamedTuple):
    """A heading in `--help`, and the YAML section that its flags belong to (None for the top level)."""

    title: str
    section: str | None
    flags: list[Flag]


_REST = "..."

_GAME = Group(
    "game",
    "env_settings",
    [
        Flag(
            "--env",
            "GAME",
            "Unity player, godot:PATH, builtin:NAME, gym:ID, pettingzoo:ID, sc2:MAP or module:Engine (default: Editor)",
            key="env_path",
        ),
        Flag("--env-args", _REST, "pass everything after this flag to the Unity or Godot game"),
        Flag("--num-envs", "N", "copies of the game to run (default: 1)"),
        Flag("--num-areas", "N", "training areas in each copy (default: 1)"),
        Flag("--seed", "N", "seed of the trainer and the games (default: -1, which draws one)"),
        Flag("--base-port", "PORT", "the first player's port; each other takes the next (default: 5005)"),
        Flag("--timeout-wait", "SECONDS", "how long to wait for a message from the game (default: 60)"),
        Flag("--max-lifetime-restarts", "N", "restarts a player is allowed; -1 for no limit (default: 10)"),
        Flag("--restarts-rate-limit-n", "N", "the same, within one period (default: 1)"),
        Flag("--restarts-rate-limit-period-s", "SECONDS", "the length of that period (default: 60)"),
        Flag("--float-image-order", "ORDER", "axes of uncompressed images: auto, chw or hwc (default: auto)"),
        Flag("--unity-message-mib", "N", "the largest message that a Unity game may send (default: 256)"),
    ],
)
_ENGINE = Group(
    "Unity engine",
    "engine_settings",
    [
        Flag("--time-scale", "X", "game seconds in one real second (default: 20)"),
        Flag("--no-graphics", None, "run players without rendering; cameras then see nothing"),
        Flag("--no-graphics-monitor", None, "render the first player only"),
        Flag("--width", "PIXELS", "width of the player's window (default: 84)"),
        Flag("--height", "PIXELS", "height of the player's window (default: 84)"),
        Flag("--quality-level", "N", "index into the project's quality settings (default: 5)"),
        Flag("--target-frame-rate", "N", "frames a second to aim for (default: -1, no limit)"),
        Flag("--capture-frame-rate", "N", "frames in one second of game time (default: 60)"),
    ],
)
_LOG = Group("log", None, [Flag("--debug", None, "log in detail, and show the players' output")])
_RUN = Group(
    "run",
    "checkpoint_settings",
    [
        Flag("--run-id", "NAME", "the run's folder inside the results folder (default: ppo)"),
        Flag("--results-dir", "FOLDER", "the folder that holds all runs (default: results)"),
        Flag("--resume", None, "continue the run from its last checkpoint"),
        Flag("--auto-resume", None, "resume the run if it exists, and otherwise start it"),
        Flag("--force", None, "start afresh although the run's folder exists"),
        Flag("--initialize-from", "RUN_ID", "start at step 0 with another run's weights"),
        Flag("--inference", None, "act without learning; add --resume to use the run's weights"),
        Flag("--load", None, "the old name of --resume", key="load_model"),
        Flag("--train", None, argparse.SUPPRESS, key="train_model"),
    ],
)
_DEVICE = Group(
    "device",
    "torch_settings",
    [
        Flag("--torch-device", "DEVICE", "where the networks learn: cpu, cuda, cuda:1 or mps", key="device"),
        Flag(
            "--autograd",
            None,
            "learn with PyTorch's autograd, never with fused kernels",
        ),
    ],
)
_POLICY = Group(
    "policy", None, [Flag("--deterministic", None, "take the most likely action instead of sampling")]
)
_STOPPING = Group(
    "stopping before max_steps",
    None,
    [
        Flag("--target-reward", "X", "stop each behavior once its best model's mean reward reaches X"),
        Flag("--plateau-steps", "N", "stop each behavior after N steps without a better model"),
        Flag("--max-minutes", "X", "save and stop after X minutes"),
    ],
)
_TRACKING = Group(
    "tracking",
    None,
    [Flag("--wandb", "PROJECT", "also send summaries to this Weights & Biases project", key="wandb_project")],
)
_PRESET = Group(
    "learning settings",
    None,
    [
        Flag(
            "--preset",
            "NAME",
            "auto: all chosen from the game, as without a config; tuned: the hyperparameters; default: none",
        ),
        Flag(
            "--compute-ms", "X", "under auto, compute for about X ms a step (default: 2, or 5 with a camera)"
        ),
        Flag("--max-steps", "N", "train each behavior for N steps, such as 200000 or 2e5"),
        Flag(
            "--against",
            "PLAYER",
            "play only this opponent, on each side in turn: a model, baseline:random or module:function",
            key="opponent",
        ),
    ],
)
_CLUSTER = Group(
    "more machines and GPUs",
    "cluster_settings",
    [
        Flag("--workers", "N", "Ray actors that each play --num-envs copies of the game (default: 0, none)"),
        Flag("--ray", "ADDRESS", "the Ray cluster to join (default: start one here)", key="ray_address"),
        Flag("--learners", "N", "processes, one a GPU, that share each gradient step (default: 1)"),
    ],
)
_GROUPS = (_GAME, _ENGINE, _LOG, _RUN, _DEVICE, _POLICY, _STOPPING, _TRACKING, _PRESET, _CLUSTER)
_WITHOUT_EFFECT = ("torch", "tensorflow")
# Prefixes that scripts may use, and that later flags would have made ambiguous.
_KEPT_PREFIXES = {
    "--w": "width",
    "--c": "capture_frame_rate",
    **dict.fromkeys(["--m", "--ma", "--max", "--max-"], "max_lifetime_restarts"),
    **dict.fromkeys(["--ta", "--tar", "--targ", "--targe", "--target", "--target-"], "target_frame_rate"),
}
_KEPT_SWITCH_PREFIXES = {
    "--f": "force",
    "--l": "load_model",
    **dict.fromkeys(["--a", "--au", "--aut", "--auto"], "auto_resume"),
}


def add_game_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose and start a game."""
    for group in (_GAME, _ENGINE, _LOG):
        _add_group(parser, group)


def add_run_flags(parser: argparse.ArgumentParser, *, stopping: bool = True) -> None:
    """Add the optional `config` argument and a training run's flags. Those for `stopping` need a game played."""
    parser.add_argument("config", nargs="?", type=Path, help="a YAML configuration; flags override it")
    for group in (_RUN, *([_PRESET, _STOPPING, _TRACKING, _CLUSTER] if stopping else []), _POLICY, _DEVICE):
        _add_group(parser, group)
    add_game_flags(parser)
    for name in _WITHOUT_EFFECT:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)
    for prefix, key in _KEPT_SWITCH_PREFIXES.items():
        parser.add_argument(prefix, dest=key, action="store_true", default=None, help=argparse.SUPPRESS)
    for prefix, key in _KEPT_PREFIXES.items():
        parser.add_argument(prefix, dest=key, help=argparse.SUPPRESS)


def flag_overrides(namespace: argparse.Namespace) -> dict[str, Any]:
    """The flags that were typed, in the shape of the YAML file, for `load_settings`."""
    for name in _WITHOUT_EFFECT:
        if getattr(namespace, name, False):
            logger.warning("--%s has no effect: training always uses PyTorch.", name)
    overrides: dict[str, Any] = {}
    for group in _GROUPS:
        for flag in group.flags:
            if (value := getattr(namespace, flag.dest, None)) is not None:
                section = overrides.setdefault(group.section, {}) if group.section else overrides
                section[flag.dest] = value
    return overrides


def flag_names() -> dict[tuple[str, ...], str]:
    """Each flag's name, by the path of the key that it overrides."""
    return {
        (group.section, flag.dest) if group.section else (flag.dest,): flag.name
        for group in _GROUPS
        for flag in group.flags
    }


def _add_group(parser: argparse.ArgumentParser, group: Group) -> None:
    arguments = parser.add_argument_group(group.title)
    for flag in group.flags:
        takes: dict[str, Any] = {"metavar": flag.metavar}
        if flag.metavar is None:
            takes = {"action": "store_true"}
        elif flag.metavar == _REST:
            takes = {"nargs": argparse.REMAINDER}
        # The default is None, not the setting's own, to tell a typed flag from one left out.
        arguments.add_argument(flag.name, dest=flag.dest, default=None, help=flag.help, **takes)
