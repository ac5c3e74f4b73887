"""Statistics writers that other packages register for ML-Agents, called as it calls them."""

import logging
from collections.abc import Callable
from enum import Enum
from functools import partial
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.metrics.summary import Summary
from sparring.metrics.tally import Tally
from sparring.steps import Aggregation, Array

logger = logging.getLogger(__name__)

_GROUP = "mlagents.stats_writer"


class PropertyType(Enum):
    """What `add_property` is about. Names and values are those of ML-Agents."""

    HYPERPARAMETERS = "hyperparameters"
    SELF_PLAY = "selfplay"


class TagSummary(NamedTuple):
    """What a writer is told of one tag."""

    full_dist: list[float]
    aggregation_method: Aggregation

    @property
    def mean(self) -> float:
        return float(np.mean(self.full_dist))

    @property
    def std(self) -> float:
        return float(np.std(self.full_dist))

    @property
    def sum(self) -> float:
        return float(np.sum(self.full_dist))

    @property
    def num(self) -> int:
        return len(self.full_dist)

    @property
    def aggregated_value(self) -> float:
        return self.sum if self.aggregation_method is Aggregation.SUM else self.mean


def load_writers(settings: RunSettings) -> list[Any]:
    """The writers of every installed plugin that loads."""
    writers: list[Any] = []
    for plugin in entry_points(group=_GROUP):
        # ML-Agents registers its own writers, which would repeat ours and delete the event files.
        if plugin.value.startswith("mlagents."):
            continue
        try:
            writers += list(plugin.load()(settings))
        except (Exception, SystemExit) as error:  # A stranger's code may raise anything.
            _give_up(f"plugin {plugin.name!r} ({plugin.value})", error)
        else:
            logger.info("Statistics also go to the plugin %r.", plugin.name)
    return writers


class WriterFeed:
    """Passes one behavior's values on. A writer that fails is removed from `writers`, which all feeds share."""

    def __init__(self, behavior: str, settings: BehaviorSettings, writers: list[Any]) -> None:
        self._behavior, self._writers = behavior, writers
        self._period: dict[str, TagSummary] = {}
        self._call("add_property", PropertyType.HYPERPARAMETERS, settings.model_dump(mode="json"))
        if settings.self_play is not None:
            self._call("add_property", PropertyType.SELF_PLAY, True)

    def tally(self, tag: str, aggregation: Aggregation) -> Tally:
        """A tally whose values also reach the writers."""
        return _OverheardTally(aggregation, partial(self._add, tag, aggregation))

    def write(self, summary: Summary) -> None:
        self._add("Is Training", Aggregation.AVERAGE, [float(summary.training)])
        self._add("Step", Aggregation.AVERAGE, [float(summary.step)])
        period, self._period = self._period, {}
        self._call("write_stats", period, summary.step)

    def _add(self, tag: str, aggregation: Aggregation, values: list[float]) -> None:
        for value in values if self._writers else ():
            if tag not in self._period or aggregation is Aggregation.MOST_RECENT:
                self._period[tag] = TagSummary([], aggregation)
            self._period[tag].full_dist.append(value)
            self._call("on_add_stat", tag, value, aggregation)

    def _call(self, method: str, *arguments: Any) -> None:
        for writer in tuple(self._writers):
            try:
                if method == "write_stats" or hasattr(writer, method):  # The others are optional.
                    getattr(writer, method)(self._behavior, *arguments)
            except (Exception, SystemExit) as error:
                self._writers.remove(writer)
                _give_up(f"writer {type(writer).__name__}, in {method},", error)


class _OverheardTally(Tally):
    def __init__(self, aggregation: Aggregation, listener: Callable[[list[float]], None]) -> None:
        super().__init__(aggregation)
        self._listener = listener

    def add(self, value: float) -> None:
        super().add(value)
        self._listener([value])

    def extend(self, values: Array) -> None:
        super().extend(values)
        self._listener(values.astype(np.float64).ravel().tolist())


def _give_up(what: str, error: BaseException) -> None:
    cause = f"{type(error).__name__}: {error}"
    logger.warning("The statistics %s failed, and the run goes on without it: %s", what, cause)
    logger.debug("Its traceback:", exc_info=error)
