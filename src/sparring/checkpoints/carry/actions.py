"""Growing a policy's action heads."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from sparring.checkpoints.carry.inputs import State
from sparring.checkpoints.carry.match import Match
from sparring.ops.distributions import ACTION_RANGE

# A new choice's logit lies this far below the mean of the old ones: rare, but still tried now and then.
_MARGIN = 4.0
_NEW_SPREAD = 0.1  # of a new continuous action around 0, in the game's scale


def carry_actions(saved: State, own: State, match: Match) -> State:
    """`saved` with outputs for the new actions, which hardly change what the policy does."""
    if match.same_actions:
        return saved
    weight, bias = saved["heads.output.weight"], saved["heads.output.bias"]
    rows = _grown(torch.column_stack([weight, bias]), match)
    state = saved | {"heads.output.weight": rows[:, :-1], "heads.output.bias": rows[:, -1]}
    added, nothing = match.new.continuous - match.old.continuous, torch.empty(0)
    if "heads.log_std" in own:
        spread = math.log(_NEW_SPREAD * ACTION_RANGE)
        state["heads.log_std"] = F.pad(saved.get("heads.log_std", nothing), (0, added), value=spread)
    if "heads.spread.bias" in own:
        weight = saved.get("heads.spread.weight", weight[:0])
        bias = saved.get("heads.spread.bias", nothing)
        state["heads.spread.weight"] = F.pad(weight, (0, 0, 0, added))
        state["heads.spread.bias"] = F.pad(bias, (0, added), value=math.log(_NEW_SPREAD))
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
