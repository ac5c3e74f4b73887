from sparring.engines.builtin.walks import PLAN as PLAN, Maze as Maze  # noqa  # MOVED
