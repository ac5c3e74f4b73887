"""Moved."""

from sparring.algorithms import advantages


def Scales(hyper, streams):  # noqa  # MOVED
    return advantages.Scales(streams, normalize_values=hyper.normalize_values)
