import numpy as np
import pytest

from sparring.spec import BehaviorSpec, Sensor
from sparring.tools.doctor.checks import effect_strengths
from sparring.tools.doctor.play import RANDOM, PlayedRows

SPEC = BehaviorSpec((Sensor("seen", (4,)),), continuous=2, branches=(3, 40))
COUNT = 3000


def wandering(seed):
    """One long life that ignores its actions, with heavy tails, a drift, and masks that follow the state."""
    rng = np.random.default_rng(seed)
    features = rng.standard_cauchy((COUNT, 4)).clip(-20, 20).cumsum(axis=0)
    masks = np.ones((COUNT, 43), bool)
    masks[:, 0] = features[:, 0] > np.median(features[:, 0])
    actions = RANDOM.act(SPEC, masks, rng)
    return PlayedRows(
        features, rng.normal(size=COUNT), np.zeros(COUNT, bool), masks, np.arange(COUNT) - 1, *actions
    ), rng


def test_no_effect_is_seen_where_there_is_none():
    assert max(effect_strengths(SPEC, *wandering(seed)).max() for seed in range(20)) < 1


@pytest.mark.parametrize(
    ("component", "effect"),
    [
        (0, lambda rows: np.roll(rows.continuous[:, 0], 3)),
        (1, lambda rows: np.roll(3 * rows.continuous[:, 1] ** 2, 1)),
        (2, lambda rows: np.roll(rows.discrete[:, 0] == 1, 2)),
        (3, lambda rows: np.roll(2 * (rows.discrete[:, 1] > 30), 1)),
    ],
)
def test_a_late_or_uneven_effect_is_traced_to_its_action(component, effect):
    rows, rng = wandering(0)

    strengths = effect_strengths(SPEC, rows._replace(reward=rows.reward + effect(rows)), rng)

    assert np.flatnonzero(strengths > 1).tolist() == [component]
