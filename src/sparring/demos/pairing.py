"""Which action answers which observation, and where episodes part. Unity has changed both over the years."""

from typing import Literal, NamedTuple

import numpy as np

from sparring.config.rewards import Pairing
from sparring.demos.recording import Recording
from sparring.steps import DECIDING, Array


class Rows(NamedTuple):
    """A recording as R rows of a linked table. A linked row's successor is the row after it."""

    record: Array  # [R] the record that holds the row's observation and reward
    answer: Array  # [R] the record that holds its action; -1 for an ending, or where the action is unknown
    ending: Array  # [R]
    episode: Array  # [R] counted from 0
    age: Array  # [R]


def detect_pairing(recording: Recording) -> Literal["next", "same"]:
    """Unity writes a record before it decides, so the answer is in the next. Only converted files are shifted.

    Those have negative ids, but so have old files that were never converted, such as ExpertHallway.demo.
    The shift shows at the ends: it leaves the last record without an action, and gives the first one.
    """
    first_acts = recording.continuous[0].any() or recording.discrete[0].any()
    shifted = first_acts if recording.cut_short else not recording.has_action[-1]
    return "same" if shifted and recording.steps.agent[0] < 0 else "next"


def arrange(recording: Recording, pairing: Pairing = "auto") -> Rows:
    shifted = (detect_pairing(recording) if pairing == "auto" else pairing) == "same"
    record, ending = _split_endings(recording)
    ends, index = ending != DECIDING, np.arange(len(record))
    births = np.append(True, ends[:-1])
    age = index - np.maximum.accumulate(index * births)

    # The last row has no outcome, so it is never linked.
    answer = record[:-1] + (not shifted)
    known = recording.has_action if shifted else recording.has_action & ~_lost_actions(recording)
    linked = ~ends[:-1] & np.append(known, False)[answer]
    answer = np.append(np.where(linked, answer, -1), -1)

    kept = ~ends | np.append(False, linked)  # An ending that no action leads to is of no use.
    episode = np.cumsum(births & ~ends) - 1
    return Rows(record[kept], answer[kept], ending[kept], episode[kept], age[kept])


def _predates_teams(recording: Recording) -> bool:
    return recording.legacy_actions and recording.key == recording.name


def _split_endings(recording: Recording) -> tuple[Array, Array]:
    """Each row's record and ending. In the oldest files an ending is also the next episode's first decision."""
    ending = recording.steps.ending
    record = np.repeat(np.arange(len(ending)), 1 + (ending != DECIDING) * _predates_teams(recording))
    is_copy = np.diff(record, prepend=-1) == 0
    return record, np.where(is_copy, DECIDING, ending[record]).astype(np.int8)


def _lost_actions(recording: Recording) -> Array:
    """[T] the endings that repeat the action of the record before them, instead of holding their own.

    Some packages before 1.4 do that at every ending, and others only after an episode's first decision.
    """
    ends = recording.steps.ending != DECIDING
    if not recording.legacy_actions or _predates_teams(recording):
        return np.zeros_like(ends)
    actions = np.hstack([recording.continuous, recording.discrete])
    repeats = np.append(True, (actions[1:] == actions[:-1]).all(axis=1))
    after_first_decision = np.append([False, False], ends)[:-2]
    return ends & repeats & (after_first_decision | repeats[ends].all())
