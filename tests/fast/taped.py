"""What a CUDA graph does, on the CPU, so that a step that could not be replayed fails without a GPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# Their results, or the shapes of those, have to come back from the device.
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape(TorchDispatchMode):
    """Notes each operator with its very tensors and numbers, and refuses those that need the host."""

    def __init__(self):
        super().__init__()
        self.calls, self._overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        if operator.overloadpacket in (aten.index, aten.index_put_):
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = _READS & set(operator.tags) or operator is aten.lift_fresh.default
        if reads:
            raise RuntimeError(f"{operator} needs the host")
        assert torch.float64 not in [tensor.dtype for tensor in tensors], "MPS has no float64"
        if operator._schema.is_mutable:
            self._overwritten.append((args[0].data, args[0].detach().clone()))
        result = operator(*args, **kwargs or {})
        if torch.Tag.inplace_view not in operator.tags:
            # Aliases, because a later operator may reshape a tensor where it stands.
            fixed = [each.detach() if isinstance(each, torch.Tensor) else each for each in args]
            outputs = [each.detach() if each is not None else None for each in tree_leaves(result)]
            self.calls.append((operator, fixed, kwargs or {}, outputs))
        return result

    def undo(self):
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, outputs in self.calls:
            for output, fresh in zip(outputs, tree_leaves(operator(*args, **kwargs)), strict=True):
                if output is not None and output.data_ptr() != fresh.data_ptr():
                    output.data.copy_(fresh)


class TapeRecorder:
    """A `Recorder`. Like CUDA's, a recording changes nothing, and a replay runs no Python of the step's."""

    def __init__(self):
        self.recordings = 0

    def warm_up(self, step):
        return step()

    def record(self, step):
        tape = Tape()
        try:
            with tape:
                result = step()
        finally:
            tape.undo()
        self.recordings += 1
        return tape.replay, result
