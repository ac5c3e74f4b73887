"""Ways to act with a policy."""

from sparring.fast.choose import choose_actor
from sparring.fast.eager import EagerActor as TorchActor
from sparring.fast.protocols import Actor

__all__ = ["Actor", "TorchActor", "choose_actor"]
