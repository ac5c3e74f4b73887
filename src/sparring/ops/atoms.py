"""Returns as distributions over `Z` evenly spaced atoms from -1 to 1 (Bellemare et al., 2017). `N` counts rows."""

import torch
from torch import Tensor


def mean_return(probabilities: Tensor) -> Tensor:
    """[...] the means of [..., Z] distributions."""
    return probabilities @ _atoms(probabilities)


def project(probabilities: Tensor, rewards: Tensor, discounts: Tensor) -> Tensor:
    """[N, Z] the distributions of `rewards + discounts * return`, given [N, Z] ones of the return and [N] of each.

    A value between two atoms is shared between them so that its mean stays. One past an end goes to that end.
    """
    last = probabilities.shape[1] - 1
    values = (rewards[:, None] + discounts[:, None] * _atoms(probabilities)).clamp(-1, 1)
    places = (values + 1) * (last / 2)
    below = places.nan_to_num().floor().clamp(max=last - 1).long()
    upper = probabilities * (places - below)
    return (
        torch.zeros_like(upper).scatter_add(1, below, probabilities - upper).scatter_add(1, below + 1, upper)
    )


def _atoms(probabilities: Tensor) -> Tensor:
    return torch.linspace(-1, 1, probabilities.shape[-1], device=probabilities.device)
