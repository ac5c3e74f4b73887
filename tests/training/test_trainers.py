"""What a run does with each kind of trainer."""

import json
import logging

import psutil
import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.experience.replay import Replay
from sparring.extend import Algorithm
from tests.lives import EVERYTHING, HYBRID
from tests.scripted_demos import record_noise
from tests.shaped_game import ShapedGame, Side
from tests.training.test_best_model import Sign

SAC = {"batch_size": 16, "buffer_size": 400, "steps_per_update": 20}
MEMORY = {"hidden_units": 8, "normalize": True, "memory": {"sequence_length": 4, "memory_size": 4}}


def saved(result, name="A"):
    return read_checkpoint(result.folder / name / "checkpoint.pt")


def test_behaviors_with_different_trainers_learn_in_one_run(play):
    game = ShapedGame(Side("A", HYBRID), Side("B", HYBRID, 2), Side("C", HYBRID, grouped=True))
    others = {"B": {"trainer_type": "sac", "hyperparameters": SAC}, "C": {"trainer_type": "poca"}}

    result = play(game, {"behaviors": others})

    assert result.steps == {"A": 404, "B": 202, "C": 404} and len(result.models) == 3
    optimizers = {"A": "optimizer", "B": "policy optimizer", "C": "optimizer"}
    assert all(saved(result, name).learner[key]["steps"] for name, key in optimizers.items())


@pytest.mark.parametrize(("trainer", "hyperparameters"), [("sac", SAC), ("poca", {"buffer_size": 64})])
def test_a_resume_restores_the_whole_learner_and_its_checkpoint_exports(
    play, caplog, trainer, hyperparameters
):
    game = ShapedGame(Side("A", EVERYTHING, grouped=trainer == "poca"))
    settings = {"trainer_type": trainer, "hyperparameters": {"batch_size": 16, **hyperparameters}}
    before = saved(play(game, network_settings=MEMORY, **settings))

    result = play(game, resume=True, max_steps=204, network_settings=MEMORY, **settings)

    assert saved(result).step == 208 and not caplog.messages
    torch.testing.assert_close(saved(result).learner, before.learner)
    model = result.models["A"].read_bytes()
    assert sparring.export_onnx(result.folder)[0].read_bytes() == model


@pytest.mark.parametrize("keep", [False, True])
def test_sac_goes_on_learning_at_once_with_a_saved_replay_and_warms_up_again_without(play, caplog, keep):
    settings = {
        "trainer_type": "sac",
        "hyperparameters": SAC | {"buffer_init_steps": 100, "save_replay_buffer": keep},
    }
    before = saved(play(ShapedGame(Side("A", HYBRID)), **settings))
    caplog.set_level(logging.INFO, "sparring")

    after = saved(play(ShapedGame(Side("A", HYBRID)), resume=True, max_steps=260, **settings))

    updates = [each.learner["policy optimizer"]["steps"] for each in (before, after)]
    assert updates[0] > 0 and updates[1] - updates[0] == 2 * keep
    assert ("Loaded 244 steps of replay" in caplog.text) == keep


def imitating(tmp_path, spec):
    """Every reward stream, and cloning."""
    demos = {"demo_path": record_noise(tmp_path / "noise.demo", spec)}
    small = {"network_settings": {"hidden_units": 8, "normalize": True}}
    gail = small | demos | {"use_actions": True, "use_vail": True}
    signals = {"extrinsic": {}, "curiosity": small, "rnd": small, "gail": gail}
    return {"reward_signals": signals, "behavioral_cloning": demos | {"num_epoch": 1}}


@pytest.mark.parametrize(
    ("trainer", "hyperparameters"),
    [("ppo", {"buffer_size": 90}), ("poca", {"buffer_size": 90}), ("sac", SAC | {"steps_per_update": 50})],
)
def test_every_stream_and_cloning_work_with_each_trainer_and_survive_a_resume(
    play, tmp_path, caplog, trainer, hyperparameters
):
    game = ShapedGame(Side("A", EVERYTHING, grouped=trainer == "poca"))
    settings = {"trainer_type": trainer, "hyperparameters": {"batch_size": 32, **hyperparameters}}
    settings |= {"network_settings": MEMORY, "summary_freq": 200, **imitating(tmp_path, EVERYTHING)}
    before = saved(result := play(game, **settings))

    after = saved(play(game, resume=True, max_steps=204, **settings))

    tags = json.loads((result.folder / "metrics.jsonl").read_bytes())["tags"]
    value = "Value" if trainer == "sac" else "Value Estimate"
    assert {
        f"Policy/{name} {kind}" for name in ("Curiosity", "Rnd", "Gail") for kind in ("Reward", value)
    } < set(tags)
    assert {"Losses/Pretraining Loss", "Losses/RND Loss", "Losses/GAIL KL Loss"} < set(tags)
    assert None not in tags.values() and not caplog.messages
    torch.testing.assert_close(after.learner, before.learner)


def test_dropping_a_stream_keeps_the_other_models_and_names_what_starts_afresh(play, tmp_path, caplog):
    game, settings = ShapedGame(Side("A", HYBRID)), imitating(tmp_path, HYBRID)
    before = saved(play(game, **settings))
    del settings["reward_signals"]["gail"]

    after = saved(play(game, resume=True, max_steps=204, **settings))

    assert caplog.messages[0].endswith("were extrinsic, curiosity, rnd, gail: critic, optimizer, cloning.")
    torch.testing.assert_close(after.learner["rnd"], before.learner["rnd"])


def test_a_recording_that_does_not_fit_the_game_is_refused_with_both_shapes(play, tmp_path):
    with pytest.raises(
        sparring.SparringError, match=r"(?s)recording has: .*\[3, 20, 24\].*game has: .*\[3\]"
    ):
        play(ShapedGame(Side("A", HYBRID)), **imitating(tmp_path, EVERYTHING))


def test_a_resume_waits_for_a_late_behavior_that_has_training_left(play):
    class Late(ShapedGame):
        def _report(self, endings, stats):
            report = super()._report(endings, stats)
            if self.exchanges < 3:
                del report.steps["B"]
            return report

    sides = Side("A", HYBRID), Side("B", HYBRID)
    play(Late(*sides))

    result = play(Late(*sides), {"behaviors": {"B": {"max_steps": 300}}}, resume=True)

    assert saved(result, "B").step == 304


def test_replays_that_only_fit_one_at_a_time_are_refused(play):
    rows = int(0.6 * psutil.virtual_memory().total) // Replay(EVERYTHING, 0, 1).bytes_when_full()
    game = ShapedGame(Side("A", EVERYTHING), Side("B", EVERYTHING))

    with pytest.raises(sparring.SparringError, match=r"Behavior 'B'.* other behaviors' replays take"):
        play(game, trainer_type="sac", hyperparameters={"buffer_size": rows})


class Bandit(Algorithm):
    """Has none of the built-in hyperparameters, and trains a weight that is not float32 beside the policy."""

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.baseline = torch.nn.Linear(1, 1).to(torch.bfloat16)
        self.optimizer = torch.optim.RMSprop([*policy.parameters(), *self.baseline.parameters()], 0.003)

    def ready(self, table):
        return table.transitions >= 64

    def update(self, batch, step):
        distribution, _ = self.policy(batch.observations, batch.masks, batch.memory)
        advantage = batch.rewards[:, 0] - self.baseline.bias.float()
        log_prob = distribution.log_prob(batch.continuous, batch.discrete).sum(dim=1)
        self.optimizer.zero_grad()
        (advantage.square() - log_prob * advantage.detach()).mean().backward()
        self.optimizer.step()
        return {}


@pytest.mark.parametrize("threaded", [False, True])
def test_a_users_algorithm_is_trained_until_its_target_and_has_a_best_model(tmp_path, threaded):
    own = {"trainer_type": Bandit, "threaded": threaded, "max_steps": 50_000, "target_reward": 0.95}
    settings = {"default_settings": own, "env_settings": {"num_envs": 16}}

    result = sparring.train(Sign, settings, results_dir=tmp_path, seed=1, verbose=False)

    assert result.steps["Sign"] < 20_000
    assert sparring.evaluate(result.best_models["Sign"], Sign, seed=2)["Sign"].mean_reward > 0.9
