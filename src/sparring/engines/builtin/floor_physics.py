from sparring.engines.builtin.hallway import HEADING as HEADING, X as X, Z as Z  # noqa  # MOVED
