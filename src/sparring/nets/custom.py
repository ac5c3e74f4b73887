"""The user's own modules: an encoder for one sensor, or a whole body for all."""

import sysconfig
from collections.abc import Sequence
from pathlib import Path
from traceback import extract_tb
from types import TracebackType
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function

from sparring import ram
from sparring.config.network import ModuleSettings
from sparring.config.registry import BODIES, import_named
from sparring.errors import ConfigError, SparringError
from sparring.spec import Sensor

_Module = TypeVar("_Module", bound=nn.Module)

_TRIAL_ROWS = 2
_LIBRARIES = Path(__file__).parents[1], Path(torch.__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class UserCode:
    """A context in which whatever is raised becomes an error that names the culprit, and the line in its code."""

    def __init__(self, culprit: str, advice: str = "") -> None:
        self._culprit, self._advice = culprit, advice

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, SparringError) or ram.is_shortage(error):
            return
        frames = [frame for frame in extract_tb(trace) if _is_users(Path(frame.filename))]
        place = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise ConfigError(
            f"{self._culprit} failed with {type(error).__name__}{place}: {str(error).rstrip('.')}. "
            f"{self._advice}".rstrip()
        ) from error


def _is_users(file: Path) -> bool:
    # Only the standard library's top level, since installed packages may lie below it.
    return file.parent != _STANDARD_LIBRARY and not any(map(file.is_relative_to, _LIBRARIES))


def initialized(module: _Module) -> _Module:
    """A user's module, once it is known to have called its base class's `__init__`. Call this in `UserCode`."""
    if not hasattr(module, "training"):
        raise TypeError(f"{type(module).__name__}.__init__ must begin by calling super().__init__")
    return module


class CustomBody(nn.Module):
    """The user's `Class(sensors, **arguments)`, in the place of a `SensorEncoder`. Goals are plain inputs to it."""

    goal_width = 0
    only_joins = False

    def __init__(self, sensors: Sequence[Sensor], settings: ModuleSettings) -> None:
        super().__init__()
        self._name = f"The network body {settings.module}"
        if layered := [sensor.name for sensor in sensors if sensor.layers]:
            raise ConfigError(
                f"Sensor {layered[0]!r} has feature layers, which a custom body cannot read. "
                "Remove network_settings.body, and shape the network with `convolutions`."
            )
        kind, shapes = BODIES.find(settings.module), [list(sensor.shape) for sensor in sensors]
        self._guard = UserCode(
            self._name,
            "It is built as Class(sensors, **arguments), and called on a list with one float tensor "
            f"[rows, *shape] for each sensor. Their shapes are {shapes}.",
        )
        with self._guard:
            self.network = initialized(kind(tuple(sensors), **settings.arguments)).eval()
        # Code that squeezes, or that broadcasts across rows, works for one agent or for several but not both.
        self.width, width_alone = (self._trial(shapes, rows) for rows in (_TRIAL_ROWS, 1))
        if self.width != width_alone:
            raise ConfigError(
                f"{self._name} returned {self.width} features a row for a batch of {_TRIAL_ROWS}, but {width_alone} "
                f"for a batch of 1. Make it treat each row alone. The sensors' shapes are {shapes}."
            )

    def planes(self, inputs: Sequence[Tensor]) -> None:
        """It has no features by pixel."""

    def forward(self, inputs: Sequence[Tensor], planes: Tensor | None = None) -> tuple[Tensor, None]:
        """The [N, width] features, and no goal."""
        with self._guard:
            return self.network(list(inputs)), None

    @torch.no_grad()
    def _trial(self, shapes: list[list[int]], rows: int) -> int:
        """How many features it gives a row in a batch of this size."""
        return _feature_width(self._name, self([torch.zeros(rows, *shape) for shape in shapes])[0], rows)


def custom_encoder(sensor: Sensor, settings: ModuleSettings) -> tuple[nn.Module, int]:
    """Build `Class(sensor.shape, **arguments)` and try it. Returns it and the width of its output."""
    name = f"The encoder {settings.module} of sensor {sensor.name!r}"
    kind = import_named(settings.module)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ConfigError(f"{name} is not a subclass of torch.nn.Module. Name a class that is.")
    shape = [_TRIAL_ROWS, *sensor.shape]
    advice = (
        f"It is built as Class(shape, **arguments) with shape {sensor.shape}, and called on a float tensor of "
        f"shape {shape}."
    )
    with UserCode(name, advice):
        encoder = initialized(kind(sensor.shape, **settings.arguments)).eval()
        with torch.no_grad():
            return encoder, _feature_width(name, encoder(torch.zeros(shape)), _TRIAL_ROWS)


def check_finite(features: Tensor, modules: Sequence[str]) -> None:
    """Refuse to act on NaN from the user's `modules`. An export's trace, which may read no value, is exempt."""
    if not has_torch_function([features]) and not features.isfinite().all():
        raise ConfigError(
            f"The network with {' and '.join(modules)} gave features that are NaN or infinite. Add a small "
            "number before a division, a root or a logarithm."
        )


def _feature_width(name: str, features: object, rows: int) -> int:
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == rows):
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ConfigError(
            f"{name} returned {found} for a batch of {rows}. "
            f"Make it return one row of features for each input row: [{rows}, features]."
        )
    if features.dtype != torch.float32:
        raise ConfigError(f"{name} returned features of {features.dtype}. Convert them with .float().")
    return features.shape[1]
