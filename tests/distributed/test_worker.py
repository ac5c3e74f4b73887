"""A worker on its own, given requests by hand."""

import logging
from contextlib import closing

from sparring.config.load import load_settings
from sparring.distributed.messages import Request, WorkerJob
from sparring.distributed.worker import Worker
from sparring.engines.catalog import as_engine
from sparring.tools.doctor.play import RANDOM
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side


class RandomBehavior:
    """Keeps the task with which it was built."""

    episode_limit = 0

    def __init__(self, spec, settings, rng, task):
        self.first_task, self._collector = task, RANDOM.collector(spec, rng)

    def collector(self, opponent_team=None):
        return self._collector

    def start_rollout(self, task):
        pass

    def advance(self, decisions):
        return False

    def end_rollout(self):
        return None


class LateGame(ShapedGame):
    """The behavior Late appears with the fourth report after each reset."""

    def reset(self):
        self.reports = 0
        return super().reset()

    def _report(self, endings, stats):
        report = super()._report(endings, stats)
        self.reports += 1
        if self.reports < 4:
            del report.steps["Late"]
        return report


def test_a_behavior_is_built_from_its_first_task_although_that_comes_with_a_reset(tmp_path):
    """An A3C worker is sent the shared model only once."""
    game, settings = LateGame(Side("Early", HYBRID), Side("Late", HYBRID)), load_settings(None)
    job = WorkerJob(settings, as_engine(game), {}, 1, tmp_path / "logs/worker", logging.INFO)

    with closing(Worker(job, RandomBehavior, max_exchanges=2)) as worker:

        def play(tasks, resets=0):
            return set(worker.play(Request(tasks, {}, None, {}, {}, resets)).new_behaviors)

        assert [play({}), play({"Early": 1}), play({"Early": 2})] == [{"Early"}, set(), {"Late"}]
        play({"Early": 3, "Late": "first"}, resets=1)
        play({"Early": 4, "Late": "second"}, resets=1)

    assert worker.behaviors["Late"].first_task == "first"
