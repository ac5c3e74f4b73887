"""Attention over sets of entities. `N` counts rows and `E` entities."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.nets.layers import layer_norm, linear

HEADS = 4
_ENTITY_WIDTH = 128
# A game sends no count: a row whose sum of squares is below this is padding.
_PADDING_BELOW = 0.01
_ABSENT_SCORE = -1e6


def small_linear(inputs: int, width: int) -> nn.Linear:
    """A layer with the small weights that let attention train without a warm-up."""
    return linear(inputs, width, math.sqrt(0.125 / width))


class AttentionPool(nn.Module):
    """Residual self-attention, then the mean over the entities that are present."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (small_linear(width, width) for _ in range(4))
        self.width = width

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """[N, E, width] entities and [N, E] flags (1.0 or 0.0) give [N, width]; zeros if none is present."""
        count = entities.shape[1]
        entities = layer_norm(entities)
        query, key, value = (  # each [N, heads, E, width / heads]
            layer(entities).reshape(-1, count, HEADS, self.width // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # ML-Agents scales by the whole width, not by a head's.
        scores = query @ key.transpose(2, 3) / math.sqrt(self.width)
        keys_present = present.reshape(-1, 1, 1, count)
        scores = scores * keys_present + (keys_present * -1.0 + 1.0) * _ABSENT_SCORE
        attended = (scores.softmax(dim=3) @ value).transpose(1, 2).reshape(-1, count, self.width)
        entities = layer_norm(self.output(attended) + entities)
        total = (entities * present.reshape(-1, count, 1)).sum(dim=1)
        return total / (present.sum(dim=1, keepdim=True) + 1e-7)


class EntityEncoder(nn.Module):
    """Pools the entities of all buffer sensors, each seen beside what the agent's other sensors say."""

    width = _ENTITY_WIDTH

    def __init__(self, entity_sizes: Sequence[int], own_width: int) -> None:
        super().__init__()
        self.own = small_linear(own_width, self.width) if own_width else None
        context = self.width if own_width else 0
        self.embeddings = nn.ModuleList(small_linear(context + size, self.width) for size in entity_sizes)
        self.pool = AttentionPool(self.width)

    def forward(self, buffers: Sequence[Tensor], own: Tensor | None) -> Tensor:
        """One [N, E, entity size] tensor a sensor and the [N, own width] other encodings give [N, width]."""
        context = None if self.own is None else F.silu(self.own(own)).unsqueeze(1)
        embedded, present = [], []
        for embedding, entities in zip(self.embeddings, buffers, strict=True):
            padding = (entities * entities).sum(dim=2) < _PADDING_BELOW
            present.append(padding.float() * -1.0 + 1.0)
            if context is not None:
                entities = torch.cat([context.expand(-1, entities.shape[1], -1), entities], dim=2)
            embedded.append(F.silu(embedding(entities)))
        return self.pool(torch.cat(embedded, dim=1), torch.cat(present, dim=1))
