import json
import math

import numpy as np
import onnx
import pytest
import torch

import sparring
from sparring.cli.main import main
from sparring.config.network import NetworkSettings
from sparring.export import unity
from sparring.nets.policy import Policy
from sparring.tools.tiers import find_temperature
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.lives import HYBRID
from tests.match_games import Guess
from tests.tiny_games import Aim, quick_settings


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    settings = quick_settings(10_000, self_play={"simultaneous_ratio": 1})
    return sparring.train(
        Guess, settings, results_dir=tmp_path_factory.mktemp("runs"), seed=0, verbose=False
    ).folder


@pytest.mark.parametrize("squashed", [False, True])
def test_a_temperature_is_a_power_of_the_probabilities_and_leaves_masks_alone(squashed):
    policy = Policy(HYBRID, NetworkSettings(hidden_units=8), squashed=squashed)
    masks = torch.ones(5, sum(HYBRID.branches), dtype=torch.bool)
    masks[:, 0] = False
    inputs = [torch.randn(5, *sensor.shape) for sensor in HYBRID.sensors], masks, torch.zeros(5, 0)
    before = policy(*inputs)[0]

    policy.heads.apply_temperature(4)

    after = policy(*inputs)[0]
    powers = before.branches[0].logits.softmax(dim=1) ** 0.25
    torch.testing.assert_close(
        after.branches[0].logits.softmax(dim=1), powers / powers.sum(dim=1, keepdim=True)
    )
    torch.testing.assert_close(after.gaussian.mean, before.gaussian.mean)
    torch.testing.assert_close(after.gaussian.log_std.exp(), 2 * before.gaussian.log_std.exp())


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_a_temperature_through_noise(seed):
    rng = np.random.default_rng(seed)
    middle, slope, wanted = rng.uniform(1, 7), rng.uniform(1, 4), rng.uniform(0.2, 0.7)

    def true(temperature):
        return 1 / (1 + math.exp(slope * (math.log(temperature) - middle)))

    found = find_temperature("", lambda temperature: rng.binomial(200, true(temperature)) / 200, wanted, 1)

    assert true(found) == pytest.approx(wanted, abs=0.05)


def test_each_tier_takes_its_share_from_the_one_below_even_under_deterministic_inference(guesser, tmp_path):
    tiers = sparring.tiers(
        guesser, Guess, tmp_path, names=["a", "b", "c"], gaps=[0.65, 0.75], seed=0, verbose=False
    )

    def points(upper, lower, **how):
        return sparring.duel(
            tmp_path / upper, tmp_path / lower, Guess, episodes=400, seed=5, **how
        ).points.mean

    assert (points("b", "a"), points("c", "b")) == pytest.approx((0.65, 0.75), abs=0.07)
    assert points("b", "a", deterministic=True) == pytest.approx(0.65, abs=0.07)
    record = json.loads((tmp_path / "tiers.json").read_bytes())
    assert (record["version"], record["measure"], record["episodes"]) == (1, "points", 1000)
    assert record["tiers"]["b"]["files"] == ["b/left.onnx", "b/right.onnx"]
    assert record["tiers"]["b"]["measured"]["mean"] == tiers.tiers["b"].measured.mean
    assert {node.op_type for node in onnx.load(tiers.tiers["a"].files[0]).graph.node} <= unity.SAFE_OPERATORS


def test_without_an_opponent_tiers_are_shares_of_the_gain(tmp_path):
    settings = quick_settings(8000, network={"normalize": True})
    run = sparring.train(Aim, settings, results_dir=tmp_path, seed=0, verbose=False)
    copies = {"env_settings": {"num_envs": 50}}

    sparring.tiers(run.folder, Aim, tmp_path, copies, seed=0, verbose=False)

    players = ["baseline:random", *(tmp_path / f"{name}.onnx" for name in ("easy", "medium", "hard"))]
    floor, *scores = (
        sparring.evaluate(each, Aim, copies, episodes=3000, seed=7)["Aim"].mean_reward for each in players
    )
    assert (np.array(scores) - floor) / (scores[-1] - floor) == pytest.approx([1 / 3, 2 / 3, 1], abs=0.07)


def test_a_unity_game_gets_self_play_with_no_config_and_then_tiers(tmp_path, capsys):
    game = [
        "--env",
        str(write_player(tmp_path, "--scene=quiz", "--agents=200")),
        f"--base-port={free_ports()}",
    ]
    assert main(["train", *game, f"--results-dir={tmp_path}", "--max-steps=40000", "--seed=0"]) == 0
    tiers = ["tiers", str(tmp_path / "ppo"), *game, "-o", str(tmp_path), "--seed=1"]

    # Whoever is always right takes 75% from random play, and no more.
    assert main([*tiers, "--gaps=0.8"]) == 2
    assert "too weak for these tiers" in capsys.readouterr().err and not (tmp_path / "hard.onnx").exists()
    assert main([*tiers, "--gaps", "60%"]) == 0
    assert "60% was asked for" in capsys.readouterr().out

    for upper, lower in (("hard", "medium"), ("medium", "easy")):
        files = [str(tmp_path / f"{name}.onnx") for name in (upper, lower)]
        assert (
            main(["eval", files[0], "--against", files[1], *game, "--seed=2", "--episodes=500", "--json"])
            == 0
        )
        assert json.loads(capsys.readouterr().out)["points"]["mean"] == pytest.approx(0.6, abs=0.07)


def test_an_untrained_run_is_too_weak(tmp_path):
    run = sparring.train(
        "builtin:3DBall", quick_settings(1, copies=1), results_dir=tmp_path, seed=0, verbose=False
    )

    with pytest.raises(sparring.SparringError, match="too weak for tiers: it scores"):
        sparring.tiers(run.folder, "builtin:3DBall", tmp_path, episodes=4, seed=0, verbose=False)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"names": ["only"]}, "from 2 to 20 names"),
        ({"names": ["../up", "hard"]}, "cannot be a file's name"),
        ({"names": ["Hard", "hard"]}, "a name twice"),
        ({"gaps": 75}, "between 0.5 and 1"),
        ({"gaps": [0.6, 0.6, 0.6]}, "one for each above the weakest"),
        ({"shares": [0.5, 0.4, 1]}, "3 rising numbers"),
        ({"shares": [0.2, 0.4, 1]}, "set by --gaps"),
        ({"names": ["taken", "hard"]}, "exists already"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(guesser, tmp_path, request_, message):
    (tmp_path / "taken.onnx").touch()

    with pytest.raises(sparring.SparringError, match=message):
        sparring.tiers(guesser, Guess, tmp_path, verbose=False, **request_)


def test_a_model_that_does_not_fit_is_refused(guesser, tmp_path):
    with pytest.raises(sparring.SparringError, match="tiers are made from weights"):
        sparring.tiers(guesser / "left.onnx", Guess, tmp_path, verbose=False)
    with pytest.raises(sparring.SparringError, match="'Sumo' has no model"):
        sparring.tiers(guesser, "builtin:Sumo", tmp_path, verbose=False)
