from sparring.processes import _guard as end_with_us  # noqa: F401  # MOVED


def ignore_interrupt_keys() -> None:  # MOVED
    from sparring.processes import _run

    _run(lambda: None)
