"""MA-POCA's critic. `U` counts encoded rows, `R` the rows judged, `K` moments, `G` members and `H` features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.network import NetworkSettings
from sparring.nets.attention import HEADS, AttentionPool, small_linear
from sparring.nets.encoder import SensorEncoder
from sparring.nets.heads import value_heads
from sparring.nets.layers import SwishStack
from sparring.nets.memory import Memory
from sparring.spec import BehaviorSpec


class GroupCritic(nn.Module):
    """Attention over a group. The value sees every member's observation. A member's baseline sees its own
    observation, and its groupmates' with their actions: what was to be expected, whatever it chose itself.
    """

    most_members: Tensor  # the largest group so far

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, streams: int) -> None:
        super().__init__()
        hidden = settings.hidden_units
        width = max(hidden // HEADS, 1) * HEADS
        self._branches = spec.branches
        self.encoder = SensorEncoder(spec.sensors, settings)
        self.seeing = small_linear(self.encoder.width, width)
        self.acting = small_linear(self.encoder.width + spec.continuous + sum(spec.branches), width)
        self.pool = AttentionPool(width)
        self.stack = SwishStack(width, hidden, max(settings.num_layers, 1), gain=math.sqrt(0.125 / hidden))
        self.memory = None if settings.memory is None else Memory(hidden, settings.memory.memory_size)
        self.heads = value_heads((hidden if self.memory is None else self.memory.width) + 1, streams)
        self.register_buffer("most_members", torch.ones(()))

    def encode(self, inputs: Sequence[Tensor]) -> Tensor:
        """[U, encoder width]. The costly part, so each row goes through it once, however many groupmates see it."""
        return self.encoder(inputs)[0]

    def embed(self, encoding: Tensor, continuous: Tensor, discrete: Tensor) -> tuple[Tensor, Tensor]:
        """[U, H] each row as it sees, and as it sees and acts."""
        options = [torch.arange(size, device=discrete.device) for size in self._branches]
        choices = [discrete[:, branch, None] == each for branch, each in enumerate(options)]
        with_action = torch.cat([encoding, continuous, *choices], dim=1)
        return F.silu(self.seeing(encoding)), F.silu(self.acting(with_action))

    def value_features(self, seeing: Tensor, members: Tensor) -> Tensor:
        """[K, hidden units] for [K, G] indices of members, padded with -1."""
        return self.stack(self.pool(_gather(seeing, members), (members >= 0).float()))

    def baseline_features(self, seeing: Tensor, acting: Tensor, members: Tensor, own: Tensor) -> Tensor:
        """[R, hidden units] for the [R] indices `own`, each among its [R, G] members."""
        is_own = (members == own[:, None])[:, :, None]
        entities = torch.where(is_own, _gather(seeing, own[:, None]), _gather(acting, members))
        return self.stack(self.pool(entities, (members >= 0).float()))

    def judge(self, features: Tensor, members: Tensor) -> Tensor:
        """[R, S] from features that have passed the memory. A mean cannot count, so the size is added here."""
        size = (members >= 0).sum(dim=1, keepdim=True) * 2 / self.most_members - 1
        return self.heads(torch.cat([features, size], dim=1))


def _gather(embeddings: Tensor, members: Tensor) -> Tensor:
    """`embeddings[members]`, with a much cheaper backward pass. Padding reads row 0, and is masked later."""
    return embeddings.index_select(0, members.clamp(min=0).flatten()).unflatten(0, members.shape)
