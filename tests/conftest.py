import pytest

from sparring.fast.threads import modest_threads


@pytest.fixture(autouse=True, scope="session")
def few_threads():
    """As in training. The networks here are tiny, and more threads only make them slower."""
    with modest_threads():
        yield
