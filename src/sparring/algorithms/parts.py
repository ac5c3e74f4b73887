"""An algorithm's parts: the torch modules, optimisers, schedulers and parameters among its attributes.

They are found by their types, so that a user's algorithm is saved and restored without naming them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from sparring.nets.flat import FlatAdam
from sparring.nets.layers import state_layout

Parts = dict[str, Any]  # by the name that each is saved under


def find_parts(attributes: Mapping[str, Any], policy: nn.Module) -> Parts:
    """All but the policy. An entry of a dict or list goes by its key, then the attribute's name."""
    parts: Parts = {}
    for name, value in attributes.items():
        if isinstance(value, dict | list):
            entries: Iterable[Any] = value.items() if isinstance(value, dict) else enumerate(value)
            parts |= {f"{key} {name}": entry for key, entry in entries if _is_part(entry)}
        elif _is_part(value) and value is not policy:
            parts[name] = value
    return parts


def _is_part(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.requires_grad and value.is_leaf
    return isinstance(value, nn.Module | FlatAdam | Optimizer | LRScheduler)


def part_state(part: Any, as_built: Any) -> Any:
    """What a checkpoint holds of a part. `as_built` is a torch optimiser's options before any training."""
    if isinstance(part, Tensor):
        return part.detach()
    if not isinstance(part, Optimizer):
        return part.state_dict()
    shapes = [[list(weight.shape) for weight in group["params"]] for group in part.param_groups]
    return part.state_dict() | {"fits": [type(part).__name__, shapes], "as built": as_built}


def load_part(part: Any, saved: Any, as_built: Any) -> None:
    """The inverse of `part_state`."""
    if isinstance(part, Tensor):
        part.detach().copy_(saved)
    elif isinstance(part, Optimizer) and saved["as built"] != as_built:
        # The settings have changed its options, such as the learning rate, and they win over the saved ones.
        part.load_state_dict(saved | {"param_groups": part.state_dict()["param_groups"]})
    else:
        part.load_state_dict(saved)


def part_layout(state: Any) -> Any:
    """Equal for two results of `part_state` if one can be loaded in the place of the other."""
    # A torch optimiser has no tensors before its first step.
    if isinstance(state, dict) and "param_groups" in state:
        return state.get("fits"), [len(group["params"]) for group in state["param_groups"]]
    return state_layout(state)


def torch_optimized(parts: Parts) -> set[Tensor]:
    """The weights that torch's own optimisers hold."""
    groups = (group for part in parts.values() if isinstance(part, Optimizer) for group in part.param_groups)
    return {weight for group in groups for weight in group["params"]}


def flat_optimized(parts: Parts) -> set[Tensor]:
    """The weights that a `FlatAdam` holds."""
    modules = (part.module for part in parts.values() if isinstance(part, FlatAdam))
    return {weight for module in modules for weight in module.parameters()}


def untrained_parts(parts: Parts) -> list[str]:
    """Those with weights that ask for gradients, none of which an optimiser holds.

    There are none without any optimiser: the weights are then changed by hand, as in an evolution strategy.
    """
    optimized, names = torch_optimized(parts) | flat_optimized(parts), []
    for name, part in parts.items() if optimized else ():
        weights = part.parameters() if isinstance(part, nn.Module) else [part]
        trainable = {each for each in weights if isinstance(each, Tensor) and each.requires_grad}
        if trainable and trainable.isdisjoint(optimized):
            names.append(name)
    return names
