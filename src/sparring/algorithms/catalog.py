"""Moved."""

from sparring.fast.choose import build_algorithm


def build_learner(spec, settings, device, rng, ranks=None):  # noqa  # MOVED
    return build_algorithm(spec, settings, rng, device=device, ranks=ranks)
