from sparring.tools.sweep.plan import read_space  # noqa  # MOVED
