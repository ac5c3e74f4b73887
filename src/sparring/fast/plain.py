"""The networks that the fused path knows: vector sensors into Swish layers into heads, on the CPU."""

import numpy as np
from torch import nn

from sparring.fast.elementwise import normalize
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy
from sparring.steps import Array


def is_plain(policy: Policy) -> bool:
    """Whether the policy has no image, entity or custom encoder, no goal conditioning and no memory."""
    body = policy.body
    only_vectors = body.encoder.entities is None and all(
        type(part) is nn.Identity for part in body.encoder.encoders
    )
    return only_vectors and body.hyper is None and body.memory is None


class PlainInputs:
    """`Inputs` and `SensorEncoder` for a plain policy. It follows the normalisers as they change."""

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
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
