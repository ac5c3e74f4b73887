"""An LSTM over windows, as compiled loops inside autograd.

PyTorch's CPU version spends most of its time on set-up for each step. `L` counts steps, `W` windows and `H`
hidden units. Gates are in PyTorch's order: input, forget, candidate, output.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.fast.elementwise import sigmoid
from sparring.ops.compiled import kernel
from sparring.steps import Array

_ONE, _TWO = np.float32(1), np.float32(2)


def fused_unroll(lstm: nn.LSTM, windows: Tensor, memory: Tensor) -> Tensor:
    """`nets.memory.unroll` on the CPU."""
    input_weight, state_weight, input_bias, state_bias = lstm.parameters()
    drive = F.linear(windows.transpose(0, 1).contiguous(), input_weight, input_bias + state_bias)
    return _Recurrence.apply(drive, state_weight, memory).transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """From the inputs' [L, W, 4H] drive on the gates to [L, W, H] outputs. The first memory gets no gradient."""

    @staticmethod
    def forward(context: Any, drive: Tensor, weight: Tensor, memory: Tensor) -> Tensor:
        gates = drive.detach().clone()
        outputs, cells = torch.empty(2, len(gates) + 1, len(memory), weight.shape[1])
        outputs[0], cells[0] = memory.chunk(2, dim=1)
        recur(gates.numpy(), weight.detach().T.contiguous().numpy(), outputs.numpy(), cells.numpy())
        context.save_for_backward(weight, gates, outputs, cells)
        return outputs[1:].clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        weight, gates, outputs, cells = context.saved_tensors
        d_drive = torch.empty_like(gates)
        recur_back(
            *(part.detach().contiguous().numpy() for part in (gradients[0], weight, gates, cells, d_drive))
        )
        return d_drive, d_drive.flatten(0, 1).T @ outputs[:-1].flatten(0, 1), None


@kernel
def _tanh(value: np.float32) -> np.float32:
    return _TWO * sigmoid(_TWO * value) - _ONE


@kernel
def _quarters(row: Array) -> tuple[Array, Array, Array, Array]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@kernel
def _advance(row: Array, before: Array, cell: Array, output: Array) -> None:
    """One step of one agent: turn the [4H] sums into the gates' values, and fill its new `cell` and `output`."""
    admit, keep, candidate, show = _quarters(row)
    for gate in (admit, keep, show):  # Short loops, because those are the ones that vectorise.
        for unit in range(len(gate)):
            gate[unit] = sigmoid(gate[unit])
    for unit in range(len(cell)):
        candidate[unit] = _tanh(candidate[unit])
        cell[unit] = keep[unit] * before[unit] + admit[unit] * candidate[unit]
    for unit in range(len(cell)):
        output[unit] = show[unit] * _tanh(cell[unit])


@kernel
def step_once(gates: Array, memory: Array) -> Array:
    """The memories that follow [N, 2H] ones, given the [N, 4H] sums at the gates."""
    after, width = np.empty_like(memory), memory.shape[1] // 2
    for agent in range(len(gates)):
        _advance(gates[agent], memory[agent, width:], after[agent, width:], after[agent, :width])
    return after


@kernel
def recur(gates: Array, weight: Array, outputs: Array, cells: Array) -> None:
    """Turn the drive into the gates' values, and fill the [L + 1, W, H] states after the first."""
    echo = np.empty_like(gates[0])
    for step in range(len(gates)):
        np.dot(outputs[step], weight, echo)
        for window in range(len(echo)):
            row = gates[step, window]
            for index in range(len(row)):
                row[index] += echo[window, index]
            _advance(row, cells[step, window], cells[step + 1, window], outputs[step + 1, window])


@kernel
def recur_back(d_outputs: Array, weight: Array, gates: Array, cells: Array, d_drive: Array) -> None:
    """Fill `d_drive`, going back through the steps."""
    d_later, d_cells = np.zeros_like(d_outputs[0]), np.zeros_like(d_outputs[0])
    squashed = np.empty_like(d_outputs[0, 0])
    for step in range(len(gates) - 1, -1, -1):
        for window in range(len(d_later)):
            admit, keep, candidate, show = _quarters(gates[step, window])
            d_admit, d_keep, d_candidate, d_show = _quarters(d_drive[step, window])
            for unit in range(len(squashed)):
                squashed[unit] = _tanh(cells[step + 1, window, unit])
            for unit in range(len(squashed)):
                d_output = d_outputs[step, window, unit] + d_later[window, unit]
                d_cell = d_cells[window, unit] + d_output * show[unit] * (_ONE - squashed[unit] ** 2)
                d_admit[unit] = d_cell * candidate[unit] * admit[unit] * (_ONE - admit[unit])
                d_keep[unit] = d_cell * cells[step, window, unit] * keep[unit] * (_ONE - keep[unit])
                d_candidate[unit] = d_cell * admit[unit] * (_ONE - candidate[unit] ** 2)
                d_show[unit] = d_output * squashed[unit] * show[unit] * (_ONE - show[unit])
                d_cells[window, unit] = d_cell * keep[unit]
        np.dot(d_drive[step], weight, d_later)
