from sparring.export.unity import warn_if_unrunnable  # noqa # MOVED
