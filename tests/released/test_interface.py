"""Every flag, config key and public name that was promised is still there. `interface.py` listed them.

`interface-0.1.0.txt` is the release's, and `interface-next.txt` has what was added since. Lines are never removed.
"""

from collections import defaultdict
from pathlib import Path

import pytest

import sparring
import sparring.extend
from tests.released.interface import interface, parsers

PROMISED = {
    line
    for path in Path(__file__).parent.glob("interface-*.txt")
    for line in path.read_text("utf-8").splitlines()
}


def test_nothing_that_was_promised_is_gone_or_changed():
    assert sorted(PROMISED - interface()) == []


@pytest.mark.parametrize("module", [sparring, sparring.extend], ids=lambda module: module.__name__)
def test_every_public_name_is_on_the_list(module):
    assert sorted({f"name {module.__name__}.{name}" for name in module.__all__} - PROMISED) == []


def test_every_abbreviation_that_the_release_took_means_the_same_flag():
    released, now = defaultdict(list), parsers()
    for line in Path(__file__).with_name("interface-0.1.0.txt").read_text("utf-8").splitlines():
        if line.startswith("flag "):
            _, command, flag, *_ = line.split()
            released[command].append(flag)

    broken = [
        (command, flag[:length])
        for command, flags in released.items()
        for flag in flags
        for length in range(3, len(flag))
        if matching(flag[:length], flags) == [flag] and not means(flag[:length], flag, now[command])
    ]

    assert len(released["train"]) > 30 and broken == []


def matching(prefix, flags):
    return [prefix] if prefix in flags else [flag for flag in flags if flag.startswith(prefix)]


def means(prefix, flag, parser):
    actions = parser._option_string_actions
    return [actions[each].dest for each in matching(prefix, actions)] == [actions[flag].dest]
