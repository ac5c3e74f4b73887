"""A user's own module as a sensor's encoder."""

import torch
from torch import Tensor, nn

from sparring.config.imports import import_named
from sparring.config.network import EncoderSettings
from sparring.errors import ConfigError
from sparring.spec import Sensor

_TRIAL_ROWS = 2


def custom_encoder(sensor: Sensor, settings: EncoderSettings) -> tuple[nn.Module, int]:
    """Build `Class(sensor.shape, **arguments)` and try it. Returns it and the width of its output."""
    where = f"The encoder {settings.module} of sensor {sensor.name!r}"
    kind = import_named(settings.module)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ConfigError(f"{where} is not a subclass of torch.nn.Module. Name a class that is.")
    trial_shape = (_TRIAL_ROWS, *sensor.shape)
    try:
        encoder = kind(sensor.shape, **settings.arguments).eval()
        with torch.no_grad():
            features = encoder(torch.zeros(trial_shape))
    except Exception as error:  # The user's code may raise anything.
        raise ConfigError(
            f"{where} failed with {type(error).__name__}: {error}. It is built as Class(shape, **arguments) "
            f"with shape {sensor.shape}, and called on a float tensor of shape {list(trial_shape)}."
        ) from error
    if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == _TRIAL_ROWS):
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ConfigError(
            f"{where} returned {found} for an input of shape {list(trial_shape)}. "
            f"Make it return one row of features for each input row: [{_TRIAL_ROWS}, features]."
        )
    return encoder, features.shape[1]
