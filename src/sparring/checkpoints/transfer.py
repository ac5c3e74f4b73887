"""Transferring saved weights to a game whose sensors or actions have changed."""

import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sparring.checkpoints.matching import Match, frames
from sparring.nets.attention import EntityEncoder
from sparring.nets.traces import recalled_blocks
from sparring.ops.distributions import ACTION_RANGE
from sparring.spec import BehaviorSpec, Sensor, SensorKind

State = dict[str, Any]

_POOL = -1  # stands among sensors' indices for the pooled entities
_PER_SENSOR = re.compile(r"(.*(scalers|encoder\.encoders|entities\.embeddings)\.)(\d+)(\..+)")
_READS_ENCODING = re.compile(
    r"(.*body|\d+)\.stack\.layers\.0\.weight|.*(seeing|acting)\.weight"
    r"|body\.(embedding\.weight|memory\.normalizer\._extra_state)"
)

# A new choice's logit lies this far below the mean of the old ones: rare, but still tried now and then.
_MARGIN = 4.0
_NEW_STD = 0.1  # of a new continuous action around 0, in the game's scale


def carry_inputs(saved: State, own: State, match: Match, hidden_units: int, traces: int = 0) -> State:
    """`saved`, laid out for the new sensors. What only they use comes from `own`, and is read at zero weight.

    Whatever differs for another reason is left as saved, so that comparing layouts shows it. `traces` is the
    `memory_size` of a network whose layers read `Traces` of the sensors.
    """
    if match.same_sensors:
        return saved
    state = {key: value for key, value in saved.items() if not _PER_SENSOR.fullmatch(key)}
    for key, fresh in own.items():
        if found := _PER_SENSOR.fullmatch(key):
            state |= _of_one_sensor(saved, fresh, found, match)
        elif re.search(r"encoder\.entities\.", key) and _POOL not in _order(match.old):
            state[key] = fresh
    if _POOL not in _order(match.new):
        state = {key: value for key, value in state.items() if "encoder.entities." not in key}
    for key in state.keys() & saved.keys() & own.keys():
        if (read := _sensors_read(key, own, match)) is None:
            continue
        wiring = _columns(match, *read, hidden_units)
        wiring = _through_traces(*wiring, traces) if traces else wiring
        if key.endswith("normalizer._extra_state"):
            state[key] = _moved_moments(saved[key], wiring[0])
        else:
            state[key] = _rewired(key, saved[key], wiring, hidden_units)
    for key in (
        state.keys() & own.keys() & {"body.gate.weight", "body.gate.bias"}
    ):  # an output for each feature
        state[key] = _take(
            state[key], _columns(match, _order(match.old), _order(match.new), hidden_units)[0], 0
        )
    return state


def _of_one_sensor(saved: State, fresh: Any, key: re.Match[str], match: Match) -> State:
    """An entry of a sensor's own normaliser, encoder or embedding."""
    prefix, group, place, leaf = key.groups()
    old, new = (_members(spec, group) for spec in (match.old, match.new))
    if (source := match.sources.get(new[int(place)])) is None or not all(match.old.sensors[source].shape):
        return {key[0]: fresh}
    if (value := saved.get(f"{prefix}{old.index(source)}{leaf}")) is None:
        return {}
    then, now = match.old.sensors[source], match.new.sensors[new[int(place)]]
    if group == "scalers" and now.kind is SensorKind.VECTOR:
        value = _moved_moments(value, _values(then, now))
    elif group == "entities.embeddings" and leaf == ".weight":
        value = F.pad(value, (0, now.shape[1] - then.shape[1]))
    return {key[0]: value}


def _moved_moments(moments: State, columns: Tensor) -> State:
    """A normaliser's statistics. A new value starts with mean 0 and deviation 1."""
    squares = _take(moments["squares"], columns, 0) + (columns < 0) * moments["samples"]
    return moments | {"mean": _take(moments["mean"], columns, 0), "squares": squares}


def _through_traces(columns: Tensor, total: int, size: int) -> tuple[Tensor, int]:
    """The wiring of what `Traces` recall, given that of the values. Their number decides which blocks there are."""
    old, new = (recalled_blocks(values, size) for values in (total, len(columns)))
    missing = torch.full_like(columns, -1)
    places = [
        columns.where(columns < 0, columns + total * old.index(each)) if each in old else missing
        for each in new
    ]
    return torch.cat(places), total * len(old)


def _members(spec: BehaviorSpec, group: str) -> list[int]:
    """The indices of the sensors that a list of modules has an entry for."""
    pooled = group == "entities.embeddings"
    kinds = enumerate(sensor.kind is SensorKind.ENTITIES and all(sensor.shape) for sensor in spec.sensors)
    return [index for index, entities in kinds if group == "scalers" or entities == pooled]


def _order(spec: BehaviorSpec) -> list[int]:
    """The parts of the encoding, as `SensorEncoder` joins them."""
    return _members(spec, "encoder.encoders") + ([_POOL] if _members(spec, "entities.embeddings") else [])


def _sensors_read(key: str, own: State, match: Match) -> tuple[list[int], list[int]] | None:
    """If these weights read the encoding: which of its old parts, and which of its new ones."""
    old, new = _order(match.old), _order(match.new)
    if key.endswith("entities.own.weight"):
        return old[:-1], new[:-1]
    if key.endswith(("hyper.goal_stack.layers.0.weight", "body.gate.weight")):
        return _goals(match.old), _goals(match.new)
    prefix, generated, _ = key.partition("hyper.generator")
    first_is_generated = generated and f"{prefix}stack.layers.0.weight" not in own
    if first_is_generated or _READS_ENCODING.fullmatch(key):
        return old, new
    return None


def _goals(spec: BehaviorSpec) -> list[int]:
    pooled = any(spec.sensors[index].goal for index in _members(spec, "entities.embeddings"))
    return [part for part in _order(spec) if (pooled if part == _POOL else spec.sensors[part].goal)]


def _columns(match: Match, old: list[int], new: list[int], hidden_units: int) -> tuple[Tensor, int]:
    """For each value of the `new` parts, its place among the `old` ones or -1. Also how many those have."""

    def width(spec: BehaviorSpec, part: int) -> int:
        if part == _POOL:
            return EntityEncoder.width
        if not all(spec.sensors[part].shape):
            return 0
        return spec.sensors[part].shape[0] if spec.sensors[part].kind is SensorKind.VECTOR else hidden_units

    starts, total = {}, 0
    for part in old:
        starts[part], total = total, total + width(match.old, part)
    columns = []
    for part in new:
        source = _POOL if part == _POOL else match.sources.get(part)
        if source is None or source not in starts or not width(match.old, source):
            columns.append(torch.full((width(match.new, part),), -1))
        elif part != _POOL and match.new.sensors[part].kind is SensorKind.VECTOR:
            values = _values(match.old.sensors[source], match.new.sensors[part])
            columns.append(values.where(values < 0, values + starts[source]))
        else:
            columns.append(torch.arange(width(match.new, part)) + starts[source])
    return torch.cat(columns), total


def _values(then: Sensor, now: Sensor) -> Tensor:
    """For each value of a vector sensor, its old place or -1. Frames are added in front, and values behind."""
    if then.shape == now.shape:
        return torch.arange(now.shape[0])
    old = torch.arange(then.shape[0]).view(frames(then), -1)
    places = torch.full(now.shape, -1).view(frames(now), -1)
    places[-len(old) :, : old.shape[1]] = old
    return places.flatten()


def _rewired(key: str, weights: Tensor, wiring: tuple[Tensor, int], hidden_units: int) -> Tensor:
    columns, total = wiring
    if "hyper.generator" in key:  # Its last axis is a flattened [inputs, hidden units] matrix.
        if weights.shape[-1] < total * hidden_units or weights.shape[-1] % hidden_units:
            return weights
        matrix = weights.unflatten(-1, (-1, hidden_units))
        return _take(matrix, _with_rest(columns, total, matrix.shape[-2]), -2).flatten(-2)
    if weights.shape[1] < total:
        return weights
    return _take(weights, _with_rest(columns, total, weights.shape[1]), 1)


def _with_rest(columns: Tensor, total: int, inputs: int) -> Tensor:
    """A critic may read actions after the sensors."""
    return torch.cat([columns, torch.arange(total, inputs)])


def _take(values: Tensor, places: Tensor, axis: int) -> Tensor:
    """`index_select`, with zeros where a place is -1."""
    taken = values.movedim(axis, -1)[..., places.clamp(min=0)]
    return taken.masked_fill(places < 0, 0).movedim(-1, axis).contiguous()


def carry_actions(saved: State, own: State, match: Match) -> State:
    """`saved` with outputs for the new actions, which hardly change what the policy does."""
    if match.same_actions:
        return saved
    weight, bias = saved["heads.output.weight"], saved["heads.output.bias"]
    rows = _grown(torch.column_stack([weight, bias]), match)
    state = saved | {"heads.output.weight": rows[:, :-1], "heads.output.bias": rows[:, -1]}
    added, nothing = match.new.continuous - match.old.continuous, torch.empty(0)
    if "heads.log_std" in own:
        spread = math.log(_NEW_STD * ACTION_RANGE)
        state["heads.log_std"] = F.pad(saved.get("heads.log_std", nothing), (0, added), value=spread)
    if "heads.spread.bias" in own:
        weight = saved.get("heads.spread.weight", weight[:0])
        bias = saved.get("heads.spread.bias", nothing)
        state["heads.spread.weight"] = F.pad(weight, (0, 0, 0, added))
        state["heads.spread.bias"] = F.pad(bias, (0, added), value=math.log(_NEW_STD))
    return state


def _grown(rows: Tensor, match: Match) -> Tensor:
    """[outputs, features + 1] weights, each row with its bias last."""
    means, *branches = rows.split([match.old.continuous, *match.old.branches])
    grown = [F.pad(means, (0, 0, 0, match.new.continuous - len(means)))]
    for branch, size in enumerate(match.new.branches):
        # By convention, choice 0 of a branch does nothing.
        known = branches[branch] if branch < len(branches) else torch.zeros_like(rows[:1])
        unlikely = known.mean(dim=0)
        unlikely[-1] -= _MARGIN
        grown += [known, unlikely.expand(size - len(known), -1)]
    return torch.cat(grown)
