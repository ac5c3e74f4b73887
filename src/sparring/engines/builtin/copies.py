"""How many copies of a simulated game there is room for."""

from sparring import ram
from sparring.demos.limits import row_bytes
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec

MOST_COPIES = 500_000  # With more, the first decisions alone would pass the default `max_steps`.
_REMEDY = "Lower --num-envs or --num-areas: the number of copies is their product."


def agent_bytes(spec: BehaviorSpec) -> int:
    """For its rows in reports and tables, their floats in the policy, and its place in the roster.

    That is 1.8 kB in 3DBall and 160 kB in GridWorld, where one exchange was measured to take 2.1 and 270.
    """
    return 10 * row_bytes(spec) + 600


def check_copies(name: str, copies: int, bytes_each: int) -> None:
    what, size = f"{copies:,} copies of builtin:{name}", copies * bytes_each
    ram.require(size, what, _REMEDY)
    if copies > MOST_COPIES:
        raise ConfigError(
            f"{what} would take {ram.gigabytes(size)} or more, and the limit is {MOST_COPIES:,} copies. {_REMEDY}"
        )
