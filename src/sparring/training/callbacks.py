"""A user's functions, called at each summary."""

import copy
import inspect
import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Self, SupportsFloat

import numpy as np
import torch

from sparring.errors import ConfigError
from sparring.metrics.summary import Summary
from sparring.nets.policy import Policy


class TrainingSummary:
    """What a callback is given each time that a behavior has played `summary_freq` more steps.

    Attributes:
        behavior: its name.
        step: the multiple of `summary_freq` under which this summary is logged.
        episodes: how many have ended since the last summary.
        training: false if the behavior only acts: in inference, when frozen, or past its `max_steps`.
        metrics: this summary's values by TensorBoard tag, those recorded so far included. A tag that had no
            value since the last summary is missing.
    """

    def __init__(self, summary: Summary, policy: Policy, stop: Callable[[], None]) -> None:
        self.behavior, self.step, self.training = summary.behavior, int(summary.step), summary.training
        self.episodes = summary.episodes
        self._values = {tag: figure.value for tag, figure in summary.metrics.items()}
        self.metrics: Mapping[str, float] = MappingProxyType(self._values)
        self._own_tags = frozenset(summary.metrics)
        self._policy, self._stop = policy, stop
        self._written = False

    def __repr__(self) -> str:
        return f"TrainingSummary(behavior={self.behavior!r}, step={self.step}, metrics={self._values})"

    @cached_property
    def policy(self) -> Policy:
        """A copy of the behavior's policy: a `torch.nn.Module` on the CPU, made when it is first asked for.

        It is yours to keep or change. `sparring.evaluate` and `sparring.load` take it as their model.
        """
        return copy.deepcopy(self._policy).cpu()

    def record(self, tag: str, value: SupportsFloat) -> None:
        """Add a number to this summary, wherever that is written. Recording a tag again replaces its value."""
        if self._written:
            raise ConfigError(
                f"Cannot record {tag!r}: the summary of step {self.step} has been written. "
                "Record a metric before the callback returns."
            )
        if not (isinstance(tag, str) and tag.strip()):
            raise ConfigError(f"A metric's tag must be a name, such as 'Eval/Reward', got {tag!r}.")
        if tag in self._own_tags:
            raise ConfigError(f"Cannot record {tag!r}: the run reports that itself. Choose another tag.")
        self._values[tag] = _as_number(tag, value)

    def stop(self) -> None:
        """End the run after this summary. It is saved and exported as at any end, and can be resumed."""
        self._stop()

    def _close(self) -> dict[str, float]:
        self._written = True
        return {tag: value for tag, value in self._values.items() if tag not in self._own_tags}


Callback = Callable[[TrainingSummary], object]


class Callbacks:
    """Calls a run's callbacks. One that raises stops the run, so that it is saved as at any end.

    Leaving this context then raises that exception.
    """

    def __init__(self, functions: Iterable[Callback] | None) -> None:
        if isinstance(functions, str) or not isinstance(functions, Iterable | None):
            raise ConfigError(
                f"callbacks must be a list of functions, got {functions!r}. Write callbacks=[f]."
            )
        self._functions = list(functions or ())
        for index, each in enumerate(self._functions):
            if not _takes_one_argument(each):
                raise ConfigError(
                    f"callbacks[{index}] must be a function that takes one argument, the summary, got {each!r}."
                )
        self._raised: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._raised is not None and not self.interrupted:
            raise self._raised

    @property
    def active(self) -> bool:
        """Whether there are any to call. After one has raised, there are none."""
        return bool(self._functions) and self._raised is None

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C has ended a callback."""
        return isinstance(self._raised, KeyboardInterrupt)

    def call(self, summary: Summary, policy: Policy, seed: int, stop: Callable[[], None]) -> dict[str, float]:
        """Call each in turn, and return the metrics that they have recorded."""
        given = TrainingSummary(summary, policy, stop)
        try:
            with _own_random_numbers([seed, given.step]):
                for function in self._functions:
                    function(given)
        except BaseException as error:
            self._raised = error
            stop()
        return given._close()


@contextmanager
def _own_random_numbers(seed: Sequence[int]) -> Iterator[None]:
    """Lend out the global generators, seeded anew, so that what is drawn from them does not change the run."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices=gpus):
        random.seed(number)
        np.random.seed(number)
        torch.default_generator.manual_seed(number)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _takes_one_argument(callback: object) -> bool:
    if not callable(callback):
        return False
    try:
        inspect.signature(callback).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not say what they take.
        pass
    return True


def _as_number(tag: str, value: object) -> float:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        if (shape := tuple(value.shape)) != (1,) * len(shape):
            raise ConfigError(f"The metric {tag!r} must be one number, got shape {shape}. Record its mean.")
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ConfigError(f"The metric {tag!r} must be a number, got {value!r}.")
    return float(value)
