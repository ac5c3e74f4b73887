"""Which networks the kernels know. A *plain* one is vector sensors into Swish layers into heads."""

import numpy as np
from torch import nn

from sparring.fast.elementwise import normalize
from sparring.nets.body import Body
from sparring.nets.encoder import SensorEncoder
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy
from sparring.spec import SensorKind
from sparring.steps import Array


def is_plain(policy: Policy) -> bool:
    """Whether the policy has no image, entity or custom encoder, no goal conditioning and no memory."""
    return is_dense(policy.body) and policy.body.memory is None


def is_dense(body: Body) -> bool:
    """Whether all that comes before its memory is a stack of Swish layers."""
    return reads_vectors(body.encoder) and body.hyper is None


def reads_vectors(encoder: SensorEncoder) -> bool:
    """Whether all that the encoder does is to join its sensors."""
    return encoder.entities is None and all(type(part) is nn.Identity for part in encoder.encoders)


def has_images(policy: Policy) -> bool:
    return any(sensor.kind is SensorKind.IMAGE for sensor in policy.spec.sensors)


def suits_kernels(policy: Policy) -> bool:
    """The kernels know no spatial head, and a user's encoder may not bear threads or another layout."""
    return policy.spec.screen is None and not policy.body.encoder.custom


class PlainInputs:
    """`Inputs` and `SensorEncoder` for a policy that reads vectors. It follows the normalisers as they change."""

    def __init__(self, policy: Policy) -> None:
        self._moments = [
            (scaler.mean.numpy(), scaler.std.numpy()) if isinstance(scaler, Normalizer) else None
            for scaler in policy.inputs.scalers
        ]

    def __call__(self, observations: list[Array]) -> Array:
        """[N, F] the sensors' values, normalised and joined."""
        # One layout, so that each kernel is compiled once.
        parts = [np.ascontiguousarray(values, np.float32) for values in observations]
        parts = [
            values if moments is None else normalize(values, *moments)
            for values, moments in zip(parts, self._moments, strict=True)
            if all(values.shape[1:])  # An empty sensor may have any rank.
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
