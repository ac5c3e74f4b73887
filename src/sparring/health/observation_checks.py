"""Checks of what an agent is shown: its observations and its masks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.engines.base import Advice
from sparring.health.evidence import Evidence, SensorRange
from sparring.health.findings import Finding
from sparring.spec import SensorKind

ENOUGH_ROWS = 200  # to say that something never changes
_LARGE, _HUGE = 50, 1000  # for a network whose first weights expect values near 1
_BEYOND_NORMALISING = 1e12  # One such value drowns all others in a running variance.
_NEARLY_ALWAYS = 0.95


def check_observations(evidence: Evidence, settings: BehaviorSettings) -> Iterator[Finding]:
    """Find inputs that are not finite, huge, constant or duplicated, and masks that allow nothing."""
    yield from _not_finite(evidence)
    yield from _magnitude(evidence, settings.network_settings.normalize)
    if evidence.rows >= ENOUGH_ROWS:
        yield from _constant(evidence)
        yield from _duplicated(evidence)
    if evidence.deciding_rows >= ENOUGH_ROWS:
        yield from _masked(evidence)


def not_finite(detail: str, advice: Advice) -> Finding:
    """The finding for a game that sends NaN or infinity. `detail` says where."""
    return Finding(
        "not-finite",
        "fault",
        "The game sends NaN or infinity, and training drops every episode that has one.",
        detail,
        advice.not_finite,
    )


def _not_finite(evidence: Evidence) -> Iterator[Finding]:
    sources = [
        f"sensor {each.sensor.name!r} in {each.not_finite:,} (first {each.first_not_finite})"
        for each in evidence.sensors
        if each.not_finite
    ]
    if evidence.rewards_not_finite:
        sources.append(f"the reward in {evidence.rewards_not_finite:,}")
    if sources:
        yield not_finite(f"Of {evidence.rows:,} records: {'; '.join(sources)}.", evidence.advice)


def _magnitude(evidence: Evidence, normalize: bool) -> Iterator[Finding]:
    found = []
    for each in evidence.sensors:
        if each.sensor.dtype != "float32" or not len(each.low):
            continue
        sizes = np.maximum(-each.low, each.high)
        index = int(sizes.argmax())
        scaled = normalize and each.sensor.kind is SensorKind.VECTOR
        note_above, fault_above = (_HUGE, _BEYOND_NORMALISING) if scaled else (_LARGE, _HUGE)
        if sizes[index] > note_above:
            span = f"runs from {each.low[index]:.4g} to {each.high[index]:.4g}"
            detail = f"Input {index} of sensor {each.sensor.name!r} {span}."
            found.append((sizes[index] > fault_above, scaled, detail))
    if found:
        fault, scaled, detail = max(found)
        also = "normalize is on, which copes with any steady scale" if scaled else "or set normalize: true"
        yield Finding(
            "huge-observations",
            "fault" if fault else "note",
            "Some observations are far outside -1 to 1.",
            detail,
            f"In {evidence.advice.observation_code}, divide by the largest value and use local positions; {also}.",
        )


def _constant(evidence: Evidence) -> Iterator[Finding]:
    if blank := [repr(each.sensor.name) for each in evidence.sensors if _is_blank_picture(each)]:
        yield Finding(
            "blank-camera",
            "fault",
            "A camera shows nothing.",
            f"All {evidence.rows:,} pictures of {', '.join(blank)} were black, or one flat colour.",
            evidence.advice.blank_camera,
        )
    elif all(each.constant.all() for each in evidence.sensors):
        yield Finding(
            "constant-observations",
            "fault",
            "The observations never change, so the agent is blind.",
            f"Every input had one value in all {evidence.rows:,} records.",
            evidence.advice.read_afresh,
        )
    elif unused := [text for each in evidence.sensors if (text := _unused(each))]:
        yield Finding(
            "unused-inputs",
            "note",
            "Some inputs never changed.",
            f"In {evidence.rows:,} records: {'; '.join(unused)}.",
            f"That is harmless if better play would change them. {evidence.advice.unused_inputs}",
        )


def _is_blank_picture(observed: SensorRange) -> bool:
    if observed.sensor.kind is not SensorKind.IMAGE or not len(observed.low) or not observed.constant.all():
        return False
    channels = observed.low.reshape(observed.sensor.shape[0], -1)
    return bool((channels == channels[:, :1]).all())


def _unused(observed: SensorRange) -> str:
    if observed.constant.all():
        return f"all of {observed.sensor.name!r}" if all(observed.sensor.shape) else ""
    if observed.sensor.kind is SensorKind.VECTOR and len(indices := np.flatnonzero(observed.constant)):
        return f"{len(indices)} of the {len(observed.low)} in {observed.sensor.name!r} ({first_few(indices.tolist())})"
    return ""


def _duplicated(evidence: Evidence) -> Iterator[Finding]:
    alike = defaultdict(list)
    for each in evidence.sensors:
        for index in np.flatnonzero(~each.constant).tolist() if len(each.fingerprints) else ():
            alike[int(each.fingerprints[index])].append(f"{each.sensor.name}[{index}]")
    if copies := [first_few(names, " = ") for names in alike.values() if len(names) > 1]:
        yield Finding(
            "duplicate-inputs",
            "note",
            "Some inputs are copies of each other.",
            f"In all {evidence.rows:,} records: {first_few(copies, '; ')}.",
            "A copy does no harm, but may stand where something else was meant. "
            f"Check {evidence.advice.observation_code}.",
        )


def _masked(evidence: Evidence) -> Iterator[Finding]:
    shares = evidence.nothing_allowed / evidence.deciding_rows
    shares[[*set().union(*evidence.spec.arguments)]] = (
        0  # With no choice for an argument, its function is masked.
    )
    if shares.any():
        branch = int(shares.argmax())
        yield Finding(
            "masked-branch",
            "fault" if shares[branch] >= _NEARLY_ALWAYS else "note",
            "Every action of a branch is masked at times, and nothing is learned from it then.",
            f"Branch {branch} allowed nothing in {shares[branch]:.1%} of {evidence.deciding_rows:,} decisions.",
            evidence.advice.masks,
        )
    elif not evidence.spec.continuous and not evidence.log_choices.any():
        yield Finding(
            "masked-branch",
            "fault",
            "The agent never has a choice.",
            f"No branch allowed more than one action in any of {evidence.deciding_rows:,} decisions.",
            evidence.advice.masks,
        )


def first_few(items: Sequence[object], separator: str = ", ", most: int = 6) -> str:
    """Join up to `most` items for a message, with dots for the rest."""
    return separator.join([*map(str, items[:most]), *["..."] * (len(items) > most)])
