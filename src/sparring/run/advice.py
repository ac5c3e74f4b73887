"""Warnings about teams, groups and lessons that the settings cannot use. Only the running game reveals them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sparring.config.settings import RunSettings
from sparring.run.curriculum import Lessons
from sparring.steps import Report

logger = logging.getLogger(__name__)

_EARLY_REPORTS = 64  # all of these are looked at, and after them one in so many
_PATIENCE = 2048  # reports after which what has not appeared is taken to be missing


class Advisor:
    """Watches a sample of the reports, and gives each warning once."""

    def __init__(self, settings: RunSettings, lessons: Lessons) -> None:
        self._settings, self._lessons = settings, lessons
        self._teams: defaultdict[str, set[int]] = defaultdict(set)  # by behavior
        self._grouped: set[str] = set()
        self._reports = 0
        self._given: set[str] = set()
        self._concluded = False

    def watch(self, report: Report) -> None:
        self._reports += 1
        # An odd stride, so that two teams that take turns are both seen.
        if self._reports <= _EARLY_REPORTS or self._reports % (_EARLY_REPORTS - 1) == 0:
            self._warn(self._look(report))
        if self._reports == _PATIENCE:
            self.conclude()

    def notice_group_reward(self, name: str) -> None:
        if (trainer := self._settings.for_behavior(name).trainer_type) != "poca":
            message = (
                f"{name} earns group rewards, but {trainer} only adds them to each agent's own: it cannot tell who "
                "earned them, and an agent that leaves early gets none. Set trainer_type: poca."
            )
            self._warn([message])

    def conclude(self) -> None:
        """Name what has not appeared. The loop also calls this when a short run ends."""
        if self._teams and not self._concluded:
            self._concluded = True
            self._warn(self._missing())

    def _look(self, report: Report) -> Iterator[str]:
        owners: dict[int, str] = {}
        for name, steps in report.steps.items():
            settings = self._settings.for_behavior(name)
            self._teams[name].update(steps.team.tolist())
            if len(self._teams[name]) > 1 and settings.self_play is None:
                yield (
                    f"{name} plays on several teams, and without self_play one policy learns from all of them at "
                    "once. If they are opponents, add a self_play section."
                )
            for group in set(steps.group.tolist()) - {0}:
                self._grouped.add(name)
                if (other := owners.setdefault(group, name)) != name and settings.trainer_type == "poca":
                    yield (
                        f"A group has members of both {other} and {name}, but POCA's critic sees only those of its "
                        "own behavior. To credit them together, give them one behavior name."
                    )

    def _missing(self) -> Iterator[str]:
        behaviors = {name: self._settings.for_behavior(name) for name in self._teams}
        rivals = [name for name, settings in behaviors.items() if settings.self_play is not None]
        if len({team for name in rivals for team in self._teams[name]}) == 1:
            yield (
                f"self_play is set for {', '.join(rivals)}, but those agents are all on one team, so there is no "
                "opponent and no rating. Give the sides different Team Ids, and each side's behavior self_play."
            )
        for name, settings in behaviors.items():
            if settings.trainer_type == "poca" and name not in self._grouped:
                yield (
                    f"No agent of {name} is in a group, so poca is only a slower ppo. Register the agents with a "
                    "SimpleMultiAgentGroup, or set trainer_type: ppo."
                )
        yield from self._lessons.unknown_names(list(behaviors))

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._given:
                self._given.add(message)
                logger.warning("%s", message)
