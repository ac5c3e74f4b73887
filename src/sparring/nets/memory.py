"""Recurrent memory. `N` counts rows, `W` windows, `L` steps a window and `M` is the memory size."""

import torch
from torch import Tensor, nn

_GATES = 4


def unroll(lstm: nn.LSTM, windows: Tensor, memory: Tensor) -> Tensor:
    """The [W, L, width] outputs for [W, L, inputs] windows that start from [W, M] memories."""
    return lstm(windows, tuple(half.contiguous() for half in memory.unsqueeze(0).chunk(2, dim=2)))[0]


class Memory(nn.Module):
    """An LSTM whose state is one vector: the output, then the cell."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.width = size // 2
        self.lstm = nn.LSTM(inputs, self.width, batch_first=True)
        self.unroll = unroll  # `fast` may put a quicker one here.
        for name, parameter in self.lstm.named_parameters():
            for gate, block in enumerate(parameter.data.chunk(_GATES)):
                if name.startswith("weight"):
                    nn.init.xavier_uniform_(block)
                else:
                    block.fill_(gate == 1)  # The forget gate starts open.

    def step(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Advance [N, M] memories by one step each. Returns the [N, width] output and the new memories."""
        state = memory[:, : self.width], memory[:, self.width :]
        output, cell = torch.lstm_cell(features, state, *self.lstm.parameters())
        return output, torch.cat([output, cell], dim=1)

    def over_windows(self, features: Tensor, memory: Tensor, filled: Tensor) -> Tensor:
        """The [N, width] outputs along windows of consecutive steps.

        Args:
            features: [N, inputs] the real steps, window after window.
            memory: [W, M] the memory before each window.
            filled: [W, L] true at those steps. Padding comes last, so it cannot reach a real step.
        """
        # Indexing by `filled` itself would make the host wait for a GPU, to hear how many steps there are.
        places = (~filled).flatten().int().argsort(stable=True)[: len(features)]
        padded = features.new_zeros(filled.numel(), features.shape[1])
        padded[places] = features
        outputs = self.unroll(self.lstm, padded.unflatten(0, filled.shape), memory)
        return outputs.flatten(0, 1).index_select(0, places)

    def along_chains(
        self, features: Tensor, successor: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Follow every agent through a linked table. Returns [N, width] outputs and the [N, M] memory before each row.

        Args:
            features: [N, inputs].
            successor: [N] the same agent's next row, or -1.
            first: [agents] the rows that are nobody's successor.
            memory: [agents, M] the memory before those rows.
        """
        outputs = features.new_empty(len(features), self.width)
        before = features.new_empty(len(features), self.size)
        rows = first
        while len(rows):
            before[rows] = memory
            outputs[rows], memory = self.step(features[rows], memory)
            rows = successor[rows]
            memory, rows = memory[rows >= 0], rows[rows >= 0]
        return outputs, before
