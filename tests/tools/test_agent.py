import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate

import sparring
from sparring.checkpoints.models import load_models
from sparring.config.network import NetworkSettings
from sparring.engines.python.codec import Codec
from sparring.export.model import export_policy
from sparring.nets.policy import Policy
from sparring.tools.agent import Agent
from tests.reference_data import reference
from tests.tiny_games import quick_settings, unit_box

SEES = spaces.Dict(place=unit_box(3), room=spaces.Discrete(4))
DOES = spaces.Dict(
    aim=spaces.Box(0, 10, (2,)),
    bits=spaces.MultiBinary(2),
    grid=spaces.MultiDiscrete([[2, 3], [4, 2]]),
    move=spaces.Discrete(3, start=-1),
    pick=spaces.Box(1, 5, (1,), np.int64),
)
SEEN = {"place": np.float32([0.3, -0.5, 0.9]), "room": 2}
SAMPLES = 4000
NOISE = 4 * 0.5 / SAMPLES**0.5  # four standard errors of a frequency


def opinionated_policy(sees, does, squashed=False):
    torch.manual_seed(0)
    policy = Policy(Codec("Game", sees, does).spec, NetworkSettings(hidden_units=8), squashed=squashed)
    with torch.no_grad():
        for weights in policy.heads.parameters():
            weights.normal_(0, 0.5)
    return policy


@pytest.fixture(params=["torch", "onnx"])
def load(request, tmp_path):
    def load(policy, sees, does, deterministic=False):
        if request.param == "onnx":
            (path := tmp_path / "Game.onnx").write_bytes(export_policy(policy))
            policy = path
        return Agent(*load_models(policy, deterministic=deterministic, seed=0), sees, does)

    return load


def repeated(observation, count):
    return {key: np.array([value] * count) for key, value in observation.items()}


def test_probabilities_are_the_policys_own(load):
    policy = opinionated_policy(unit_box(3), spaces.Discrete(4))
    agent, seen = load(policy, unit_box(3), spaces.Discrete(4)), torch.rand(5, 3)
    allowed = torch.tensor([[True, False, True, True]] * 5)

    distribution, _ = policy([seen], allowed, torch.zeros(5, 0))

    expected = distribution.branches[0].logits.softmax(1).detach().numpy()
    assert agent.probabilities_batch(seen.numpy(), allowed.numpy()) == pytest.approx(expected, abs=1e-5)
    assert agent.probabilities(seen[3].numpy(), [1, 0, 1, 1]) == pytest.approx(expected[3], abs=1e-5)
    assert not expected[:, 1].any() and expected[0].std() > 0.1


@pytest.mark.parametrize("squashed", [False, True])
def test_hybrid_actions_are_sampled_as_often_as_their_probabilities_say(load, squashed):
    agent = load(opinionated_policy(SEES, DOES, squashed), SEES, DOES)
    mask = {"bits": None, "grid": None, "move": [1, 0, 1]}

    chances = agent.probabilities(SEEN, mask)
    actions = agent.act_batch(repeated(SEEN, SAMPLES), [mask] * SAMPLES)

    assert actions in batch_space(DOES, SAMPLES)
    assert np.bincount(actions["move"] + 1) / SAMPLES == pytest.approx(chances["move"], abs=NOISE)
    assert chances["move"][1] == 0
    assert actions["bits"].mean(axis=0) == pytest.approx(chances["bits"], abs=NOISE)
    for (row, column), size in np.ndenumerate(DOES["grid"].nvec):
        counts = np.bincount(actions["grid"][:, row, column], minlength=size)
        assert counts / SAMPLES == pytest.approx(chances["grid"][row][column], abs=NOISE)
    for key, middle, radius in ("aim", 5, 5), ("pick", 3, 2.5):
        normal, box = chances[key], DOES[key]
        drawn = np.random.default_rng(0).normal(normal.mean, normal.std, (10 * SAMPLES, *box.shape))
        drawn = middle + radius * np.tanh((drawn - middle) / radius) if normal.squashed else drawn
        drawn = np.clip(np.rint(drawn) if key == "pick" else drawn, box.low, box.high)
        for level in np.linspace(box.low, box.high, 9):
            assert (actions[key] <= level).mean(0) == pytest.approx((drawn <= level).mean(0), abs=NOISE)
        assert normal.squashed == squashed


def test_gymnasium_samples_from_the_probabilities_as_they_are(load):
    does = spaces.Tuple([DOES["bits"], DOES["grid"], DOES["move"]])

    chances = load(opinionated_policy(SEES, does), SEES, does).probabilities(SEEN)

    assert does.sample(probability=chances) in does


def test_probabilities_follow_a_games_own_order_of_keys(load):
    policy = opinionated_policy(SEES, DOES)
    sees, does = (spaces.Dict(list(space.items())[::-1]) for space in (SEES, DOES))

    trained, reordered = load(policy, SEES, DOES), load(policy, sees, does)

    np.testing.assert_equal(reordered.probabilities(SEEN), trained.probabilities(SEEN))


def test_asking_for_probabilities_changes_no_later_sample(load):
    policy = opinionated_policy(SEES, DOES)
    asked, left_alone = load(policy, SEES, DOES), load(policy, SEES, DOES)

    asked.probabilities(SEEN)

    np.testing.assert_equal(asked.act(SEEN), left_alone.act(SEEN))


class Corridor(gymnasium.Env):
    """Episodes of random length, in which one of three choices is forbidden. It gives the mask in every way."""

    action_space = spaces.Tuple([unit_box(1), spaces.Discrete(3)])
    observation_space = spaces.Dict(place=unit_box(3), action_mask=spaces.MultiBinary(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        observation, info = self.observe()
        return observation, 0.0, bool(self.np_random.random() < 0.3), False, info

    def observe(self):
        self.mask = self.np_random.permutation(np.int8([0, 1, 1]))
        place = self.np_random.random(3, np.float32)
        return {"place": place, "action_mask": self.mask}, {"action_mask": self.mask}

    def action_masks(self):
        return self.mask


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = quick_settings(1, copies=1, network={"memory": {"memory_size": 8, "sequence_length": 4}})
    folder = tmp_path_factory.mktemp("runs")
    return sparring.train(Corridor, settings, results_dir=folder, seed=0, verbose=False)


@pytest.fixture(params=["checkpoint", "onnx"])
def remembering(run, request):
    model = run.folder if request.param == "checkpoint" else run.models["Corridor"]
    return lambda sees=Corridor.observation_space: sparring.load(
        model, sees, Corridor.action_space, deterministic=True
    )


@pytest.mark.parametrize("rows_as", [np.asarray, np.flatnonzero])
def test_each_row_of_a_batch_has_a_memory_of_its_own(remembering, rows_as):
    envs = SyncVectorEnv([Corridor] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    together, apart = remembering(), [remembering() for _ in range(3)]
    observations, _ = envs.reset(seed=0)

    for _ in range(12):
        chances, actions = together.probabilities_batch(observations), together.act_batch(observations)
        for row, seen in enumerate(iterate(envs.observation_space, observations)):
            assert apart[row].probabilities(seen)[1] == pytest.approx(chances[1][row], abs=1e-6)
            push, choice = apart[row].act(seen)
            assert (push, choice) == (pytest.approx(actions[0][row], abs=1e-6), actions[1][row])
        observations, _, ended, _, _ = envs.step(actions)
        together.reset(rows_as(ended))
        for row in np.flatnonzero(ended):
            apart[row].reset()


def test_in_next_step_mode_a_row_is_reset_after_the_action_that_is_ignored(remembering):
    envs, agent = SyncVectorEnv([Corridor] * 3, autoreset_mode=AutoresetMode.NEXT_STEP), remembering()
    (observations, _), ended, restarts = envs.reset(seed=0), np.zeros(3, bool), 0

    for _ in range(8):
        actions, starting = agent.act_batch(observations), ended
        agent.reset(ended)
        observations, _, ended, _, _ = envs.step(actions)

        now, fresh = (each.probabilities_batch(observations)[0].mean for each in (agent, remembering()))
        np.testing.assert_array_equal((now == fresh)[:, 0], starting)
        restarts += starting.sum()
    assert restarts


def test_acting_moves_the_memory_and_probabilities_do_not(remembering):
    agent, (seen, _) = remembering(), Corridor().reset(seed=0)

    first, again = (agent.probabilities(seen)[0].mean for _ in range(2))
    agent.act(seen)

    assert first == again and agent.probabilities(seen)[0].mean != pytest.approx(first, abs=1e-5)


def test_masks_are_taken_from_the_observation_from_info_or_from_a_call(remembering):
    envs = SyncVectorEnv([Corridor] * 3)
    observations, info = envs.reset(seed=1)
    without_mask = remembering(spaces.Dict(place=unit_box(3)))

    found = [remembering().probabilities_batch(observations)]
    for masks in info["action_mask"], envs.call("action_masks"):
        found.append(without_mask.probabilities_batch({"place": observations["place"]}, masks))

    for _, chances in found:
        np.testing.assert_array_equal(chances > 0, info["action_mask"])


def test_a_batch_of_another_size_needs_a_reset_first(remembering):
    agent, (seen, _) = remembering(), Corridor().reset(seed=0)
    agent.act_batch(repeated(seen, 3))

    with pytest.raises(sparring.SparringError, match="remembers a batch of 3, but was given one of 2"):
        agent.act_batch(repeated(seen, 2))
    with pytest.raises(sparring.SparringError, match="Cannot reset the rows"):
        agent.reset([True, False])
    agent.reset()
    assert agent.act_batch(repeated(seen, 2)) in batch_space(Corridor.action_space, 2)


@pytest.mark.parametrize(
    ("observations", "masks", "message"),
    [
        (SEEN, None, "Sensor 'room'"),
        ([SEEN, SEEN], None, "is not a batch of observations"),
        (repeated(SEEN, 0), None, "is not a batch of observations"),
        (repeated(SEEN, 2), np.ones((3, 4)), "Give 2 rows"),
    ],
)
def test_what_is_no_batch_is_refused(observations, masks, message):
    policy = opinionated_policy(SEES, spaces.Discrete(4))
    agent = Agent(*load_models(policy, deterministic=False, seed=0), SEES, spaces.Discrete(4))

    with pytest.raises(sparring.SparringError, match=message):
        agent.act_batch(observations, masks)


def test_unitys_own_model_gives_its_distribution():
    agent = sparring.load(reference("unity/models/3DBall.onnx"), unit_box(8), unit_box(2), seed=0)

    normal, actions = agent.probabilities(np.zeros(8)), agent.act_batch(np.zeros((SAMPLES, 8)))

    assert actions.mean(axis=0) == pytest.approx(normal.mean, abs=NOISE)
    assert actions.std(axis=0) == pytest.approx(normal.std, rel=0.1)


def test_a_file_that_does_not_sample_acts_but_gives_no_probabilities():
    sees = unit_box(3 * 64 * 84)
    agent = sparring.load(reference("unity/models/GridWorldColab.onnx"), sees, spaces.Discrete(5))

    assert agent.act(sees.sample()) in range(5)
    with pytest.raises(sparring.SparringError, match="gives no probabilities"):
        agent.probabilities(sees.sample())
