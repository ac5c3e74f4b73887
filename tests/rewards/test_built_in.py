import math

import numpy as np
import pytest
import torch

from sparring.experience.windows import cut_windows
from sparring.rewards.base import Transitions
from sparring.rewards.streams import EpisodeSums
from sparring.steps import TERMINATED
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner
from tests.scripted_demos import record_noise

SMALL = {"network_settings": {"hidden_units": 16, "normalize": True}, "learning_rate": 3e-3}
MODELS = {
    "curiosity": ("curiosity", {}),
    "rnd": ("rnd", {}),
    "gail": ("gail", {}),
    "vail with actions": ("gail", {"use_actions": True, "use_vail": True}),
}


@pytest.fixture
def make(tmp_path):
    """A PPO algorithm whose only stream is the named model, and a table that it has played."""

    def make(kind, spec=HYBRID, **settings):
        name, own = MODELS[kind]
        demos = {"demo_path": record_noise(tmp_path / "noise.demo", spec)} if name == "gail" else {}
        algorithm, collector = make_learner(spec, reward_signals={name: SMALL | own | demos | settings})
        return algorithm, collect(collector, RandomLives(spec, 1), 30)

    return make


def rewards(algorithm, table):
    return algorithm.streams.for_agents(table, table.transitions())[0][:, 0]


def train(algorithm, table, steps):
    return algorithm.streams.learn(table, [table.transitions()] * steps)


@pytest.mark.parametrize("spec", [HYBRID, EVERYTHING], ids=["vectors", "every sensor"])
@pytest.mark.parametrize("kind", MODELS)
def test_an_update_steps_every_parameter_once_a_policy_minibatch(make, kind, spec):
    algorithm, table = make(kind, spec)
    ((name, model),) = algorithm.streams.signals.items()
    before = {key: value.clone() for key, value in model.named_parameters()}

    metrics = algorithm.learn(table, step=0)

    still = {key for key, value in model.named_parameters() if torch.equal(value, before[key])}
    assert {key for key in still if "key.bias" not in key} == {
        key for key in before if key.startswith("target.") and "key.bias" not in key
    }
    assert algorithm.streams.optimizers[name].steps == algorithm.optimizer.steps == 3
    assert np.isfinite(list(metrics.values())).all() and f"Policy/{name.capitalize()} Reward" in metrics


@pytest.mark.parametrize("kind", MODELS)
def test_asking_for_rewards_changes_nothing(make, kind):
    algorithm, table = make(kind)
    train(algorithm, table, 1)

    np.testing.assert_array_equal(rewards(algorithm, table), rewards(algorithm, table))


@pytest.mark.parametrize("kind", ["curiosity", "rnd"])
def test_familiar_transitions_pay_less_than_new_ones(make, kind):
    algorithm, table = make(kind, strength=0.01)
    other = collect(make_learner(HYBRID, 5)[1], RandomLives(HYBRID, 2), 30)

    train(algorithm, table, 300)

    assert rewards(algorithm, table).mean() < 0.7 * rewards(algorithm, other).mean()


@pytest.mark.parametrize("kind", ["curiosity", "rnd"])
def test_their_normalisers_follow_what_is_played(make, kind):
    algorithm, table = make(kind)

    algorithm.learn(table, step=0)

    assert algorithm.streams.signals[kind].inputs.scalers[0].moments.samples == len(table.transitions())


def test_curiosity_pays_nothing_before_its_first_update_and_at_most_1_a_step(make):
    algorithm, table = make("curiosity", strength=50)
    untrained = rewards(algorithm, table)

    train(algorithm, table, 1)

    assert not untrained.any() and rewards(algorithm, table).max() == pytest.approx(1)


def test_curiositys_loss_has_a_closed_form_when_its_models_say_zero(make):
    algorithm, table = make("curiosity")
    model, rows = algorithm.streams.signals["curiosity"], table.transitions()
    for head in (model.forward_model[1], model.inverse_model[1]):
        head.weight.data.zero_()
    batch = Transitions(table, rows, "cpu")

    loss, _ = model.loss(batch)

    forward = (
        0.5 * model.body.perceive(model.inputs(batch.next_observations)).square().sum(dim=1).mean().item()
    )
    allowed = [part.sum(axis=1) for part in np.split(table.masks[rows], [3], axis=1)]
    choices = sum(
        np.log(np.where(count > 0, count, size)) for count, size in zip(allowed, (3, 2), strict=True)
    )
    inverse = ((table.continuous[rows] ** 2).sum(axis=1) + choices).mean()
    assert loss.item() == pytest.approx(10 * (0.2 * forward + 0.8 * inverse), rel=1e-4)


def test_an_undecided_discriminator_has_closed_forms(make):
    algorithm, table = make("gail")
    algorithm.streams.signals["gail"].output.weight.data.zero_()

    np.testing.assert_allclose(rewards(algorithm, table), math.log(2), rtol=1e-5)
    figures = train(algorithm, table, 1)

    assert figures["Losses/GAIL Loss"] == pytest.approx(2 * math.log(2))
    assert figures["Policy/GAIL Grad Mag Loss"] == 0


@pytest.mark.parametrize("steep", [0, 3, 5], ids=["first sensor", "second sensor", "action"])
def test_the_gradient_penalty_covers_every_input(make, steep):
    algorithm, table = make("gail", use_actions=True)
    first = algorithm.streams.signals["gail"].body.stack.layers[0].weight.data
    first[:] = 0
    first[:, steep] = 300 * torch.randn(len(first))

    assert train(algorithm, table, 1)["Policy/GAIL Grad Mag Loss"] > 0.01


def test_gail_sees_played_actions_in_the_games_scale(make):
    algorithm, table = make("vail with actions")
    table.continuous[:] = 1.5, -4.0
    batch = Transitions(table, table.transitions(), "cpu")
    as_sent = Transitions(table, batch.rows, "cpu", lambda raw: torch.tensor([0.5, -1.0]).expand_as(raw))

    paid, model = rewards(algorithm, table), algorithm.streams.signals["gail"]

    assert paid.tolist() == model.reward(as_sent).tolist() != model.reward(batch).tolist()


def test_vails_price_rises_while_its_code_tells_too_much_and_never_turns_negative(make):
    algorithm, _ = make("vail with actions")
    bottleneck = algorithm.streams.signals["gail"].bottleneck

    _, figures = bottleneck.loss(torch.ones(4, 128), torch.zeros(4, 128))
    risen = bottleneck.beta.item()
    for _ in range(200):
        bottleneck.loss(torch.zeros(4, 128), torch.zeros(4, 128))

    assert figures["Losses/GAIL KL Loss"].item() == pytest.approx(64)
    assert risen == pytest.approx(0.0005 * 63.5) and bottleneck.beta == 0


def test_each_stream_has_its_own_strength_and_gamma_and_novelty_outlives_an_ending(tmp_path):
    signals = {
        "extrinsic": {"gamma": 0.9, "strength": 2},
        "rnd": {"gamma": 0.8, "strength": 3},
        "curiosity": {"gamma": 0.7},
        "gail": {"gamma": 0.6, "demo_path": record_noise(tmp_path / "noise.demo", HYBRID)},
    }
    algorithm, collector = make_learner(HYBRID, reward_signals=signals, hyperparameters={"lambd": 0})
    table = collect(collector, RandomLives(HYBRID, 1), 30)
    rows = cut_windows(table.successor, 1)[:, 0]
    after, novelty = (
        table.successor[rows],
        algorithm.streams.signals["rnd"].reward(Transitions(table, rows, "cpu")),
    )

    rollout = algorithm.estimate_advantages(table)

    goes_on = table.ending[after] != TERMINATED
    discounts = np.column_stack(
        [0.9 * goes_on, np.full(len(rows), 0.8), np.full(len(rows), 0.7), 0.6 * goes_on]
    )
    np.testing.assert_allclose(
        rollout.rewards[:, :2].T, [2 * table.reward[after], 3 * novelty.detach()], rtol=1e-5
    )
    np.testing.assert_allclose(
        rollout.returns[rows], rollout.rewards + discounts * rollout.values[after], atol=1e-4
    )
    assert not goes_on.all()


def test_episode_sums_equal_each_lifes_total_across_tables():
    (_, collector), game, sums = make_learner(HYBRID), RandomLives(HYBRID, 3), EpisodeSums()
    tables = [collect(collector, game, 4) for _ in range(25)]

    found = [sums.add(table, table.reward[table.successor[table.transitions()], None]) for table in tables]

    totals = [sum(record.reward[0] for record in life.records[1:]) for life in game.lives if life.ended]
    np.testing.assert_allclose(np.sort(np.concatenate(found)[:, 0]), np.sort(totals), atol=1e-5)
