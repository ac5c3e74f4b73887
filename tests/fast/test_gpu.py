"""The GPU's path. All but the last test run it on the CPU, with a tape in place of a CUDA graph."""

import copy
from functools import partial

import numpy as np
import pytest
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.fast import choose, hardware
from sparring.fast.actors import CopyActor, TorchActor, choose_actor
from sparring.fast.choose import build_algorithm
from sparring.fast.gpu import DeviceColumns, DeviceOptions, GraphedStep, LargeLayersInBfloat16
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import HyperLayer
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec, Sensor
from tests.fast.taped import Tape, TapeRecorder
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner, random_steps

SEEING = BehaviorSpec(EVERYTHING.sensors[:2], continuous=1, branches=(3,))
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}
ON_POLICY = {"num_epoch": 2, "max_grad_norm": 1.0}
FALLING_RATE = {"learning_rate_schedule": "linear"}
GPUS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
]


def build(spec, trainer, device="cpu", **network):
    own = {"steps_per_update": 10, "buffer_size": 1000} if trainer.endswith("sac") else ON_POLICY
    settings = {
        "trainer_type": trainer,
        "max_steps": 300,
        "hyperparameters": {"batch_size": 16, **own, **({} if trainer == "dsac" else FALLING_RATE)},
        "network_settings": {"hidden_units": 16, "normalize": True, **network},
    }
    torch.manual_seed(0)
    algorithm = build_algorithm(
        spec, BehaviorSettings.model_validate(settings), np.random.default_rng(0), device=device
    )
    if algorithm.replay is not None:
        algorithm.replay.reserve()
    return algorithm


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Builds an algorithm that takes the GPU's path."""

    def built(recorder, *arguments, trial=False, bfloat16=False, **network):
        with monkeypatch.context() as patch:
            patch.setattr(choose, "_is_on_cpu", lambda policy: False)
            patch.setattr(choose, "_needs_trial", lambda *_: trial)
            patch.setattr(choose, "_device_options", lambda _: DeviceOptions(recorder, bfloat16))
            return build(*arguments, **network)

    return built


def tables(spec, sizes=(16, 14, 30), **network):
    collector, game = make_learner(spec, network=network)[1], RandomLives(spec, 0, groups=2)
    return [collect(collector, game, exchanges) for exchanges in sizes]


def assert_learn_alike(ours, theirs, experience, tolerance=1e-3):
    """Over updates that differ in their tables' sizes and in their scheduled rates."""
    for index, table in enumerate(experience):
        metrics, expected = (algorithm.learn(table, step=100 * index) for algorithm in (ours, theirs))
        for tag in ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy"):
            assert metrics[tag] == pytest.approx(expected[tag], rel=tolerance, abs=tolerance / 10)
    for mine, reference in zip(ours.flat_optimizers, theirs.flat_optimizers, strict=True):
        assert mine.steps == reference.steps > 0
        felt = reference.squares > 1e-12  # Adam makes whole steps of rounding noise.
        torch.testing.assert_close(
            mine.values.cpu()[felt], reference.values[felt], rtol=0, atol=tolerance / 10
        )


@pytest.mark.parametrize(
    ("spec", "trainer"), [(HYBRID, "ppo"), (SEEING, "ppo"), (HYBRID, "poca"), (HYBRID, "sac")]
)
def test_replayed_steps_equal_the_cpus(spec, trainer, as_on_a_gpu, caplog):
    recorder = TapeRecorder()
    ours = as_on_a_gpu(recorder, spec, trainer)

    assert_learn_alike(ours, build(spec, trainer, precision="float32"), tables(spec))

    assert not caplog.records
    assert 0 < recorder.recordings <= 3
    assert ours.accelerator.graphed_step.replays >= ours.flat_optimizers[0].steps - 3 * recorder.recordings


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_steps_with_memory_equal_the_cpus_and_never_need_the_host(trainer, as_on_a_gpu, monkeypatch):
    def watched(self, step, inputs):
        with Tape():
            return step(inputs)

    monkeypatch.setattr(GraphedStep, "__call__", watched)
    ours, theirs = as_on_a_gpu(None, HYBRID, trainer, **MEMORY), build(HYBRID, trainer, **MEMORY)

    assert_learn_alike(ours, theirs, tables(HYBRID, (16, 14), **MEMORY))


def test_target_kl_ends_an_update_after_the_same_epoch_as_on_the_cpu(as_on_a_gpu, monkeypatch):
    monkeypatch.setitem(ON_POLICY, "num_epoch", 10)
    monkeypatch.setitem(ON_POLICY, "target_kl", 1e-4)
    ours = as_on_a_gpu(TapeRecorder(), HYBRID, "ppo")
    (table,) = tables(HYBRID, [30])

    epochs = [each.learn(table, 0)["Policy/Epochs"] for each in (ours, build(HYBRID, "ppo"))]

    assert epochs[0] == epochs[1] < 10


@pytest.mark.parametrize(
    ("spec", "trainer", "network"),
    [(SEEING, "ppo", {}), (EVERYTHING, "poca", MEMORY), (SEEING, "sac", {}), (SEEING, "dsac", MEMORY)],
)
def test_a_device_that_only_rounds_passes_its_trial_and_the_run_is_as_without_one(
    spec, trainer, network, as_on_a_gpu, caplog
):
    tried, untried = (
        as_on_a_gpu(None if network else TapeRecorder(), spec, trainer, trial=trial, bfloat16=True, **network)
        for trial in (True, False)
    )

    assert not caplog.records
    assert all(map(torch.equal, tried.trained_weights, untried.trained_weights))
    assert tried.rng.random() == untried.rng.random()


class IdleRecorder(TapeRecorder):
    """Its graphs do nothing."""

    def record(self, step):
        return lambda: None, super().record(step)[1]


class BrokenRecorder(TapeRecorder):
    def warm_up(self, step):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nMore lines")


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
@pytest.mark.parametrize(
    ("recorder", "cause"),
    [
        (IdleRecorder, "differ from the CPU's by"),
        (BrokenRecorder, "failed (CUDA error: an illegal memory access"),
    ],
)
def test_a_device_whose_first_steps_go_wrong_is_left_for_the_cpu(
    trainer, recorder, cause, as_on_a_gpu, caplog, monkeypatch
):
    places, move = [], Policy.to
    monkeypatch.setattr(choose, "choose_device", lambda *_: torch.device("cuda"))
    monkeypatch.setattr(Policy, "to", lambda policy, place: places.append(str(place)) or move(policy, "cpu"))

    as_on_a_gpu(recorder(), HYBRID, trainer, trial=True)

    (warning,) = caplog.messages
    assert warning.startswith("Learning on the CPU and not on cuda") and cause in warning
    assert "cuda" in places and set(places[places.index("cuda") + 1 :]) == {"cpu"}


def test_the_trial_covers_large_layers_in_bfloat16(as_on_a_gpu, caplog, monkeypatch):
    monkeypatch.setitem(ON_POLICY, "batch_size", 1024)
    as_on_a_gpu(None, HYBRID, "ppo", trial=True, bfloat16=True, hidden_units=256)
    assert not caplog.messages
    monkeypatch.setattr(torch.Tensor, "bfloat16", lambda tensor: -tensor.to(torch.bfloat16).abs())

    as_on_a_gpu(None, HYBRID, "ppo", trial=True, bfloat16=True, hidden_units=256)

    assert "differ from the CPU's" in caplog.text


def test_goal_conditioning_reads_no_value_off_the_cpu():
    layer = HyperLayer(4, 6, 2).to("meta")  # Its tensors have no values to read.

    assert layer(torch.empty(8, 4, device="meta"), torch.empty(8, 2, device="meta")).shape == (8, 6)


def test_a_failed_recording_is_logged_and_learning_goes_on(as_on_a_gpu, caplog):
    ours = as_on_a_gpu(TapeRecorder(), HYBRID, "ppo")
    ours.policy.heads.register_forward_pre_hook(lambda _, inputs: [inputs[0].sum().item()].clear())

    assert_learn_alike(ours, build(HYBRID, "ppo"), tables(HYBRID))

    assert [record.message[:13] for record in caplog.records] == ["No CUDA graph"]


def test_adam_without_waiting_equals_adam_with_a_cut_and_skipped_steps():
    torch.manual_seed(0)
    ours = FlatAdam(torch.nn.Linear(3, 2))
    theirs, inputs = FlatAdam(copy.deepcopy(ours.module)), torch.randn(8, 4, 3)
    inputs[0], inputs[3] = torch.nan, torch.inf

    with ours.without_waiting():
        for rows in inputs:
            for optimizer in (ours, theirs):
                optimizer.descend(optimizer.module(rows).square().mean(), 0.01, max_norm=1.0)

    assert (ours.steps, ours.skipped) == (theirs.steps, theirs.skipped) == (6, 2)
    for buffer in ("values", "means", "squares"):
        torch.testing.assert_close(getattr(ours, buffer), getattr(theirs, buffer))


def test_a_column_is_uploaded_once_and_its_buffer_stays_until_it_is_outgrown():
    resident, column = DeviceColumns(torch.device("cpu")), np.arange(8.0)
    buffer = resident.hold("column", column)
    buffer[0] = -1

    assert resident.hold("column", column)[0] == -1
    assert resident.hold("column", np.ones(10)) is buffer
    assert (buffer == 1).all()
    assert (len(resident.hold("column", np.ones(12))), resident.moves) == (15, 2)


def test_a_copy_acts_as_the_policy_does_after_an_update_and_after_loading(as_on_a_gpu):
    algorithm = as_on_a_gpu(None, HYBRID, "ppo", normalize=False)
    actor, reference = (
        CopyActor(algorithm.policy, True, np.random.default_rng(0)),
        TorchActor(algorithm.policy, True),
    )
    steps, other = random_steps(HYBRID, np.random.default_rng(1), range(9)), make_learner(HYBRID, 1)[0].policy
    arguments = steps.observations, steps.masks, np.zeros((9, 0), np.float32)
    update = partial(algorithm.learn, *tables(HYBRID, [16]), step=0)

    for change in (update, partial(algorithm.policy.load_state_dict, other.state_dict())):
        before = actor(*arguments).continuous
        change()
        assert abs(actor(*arguments).continuous - before).max() > 1e-4
        np.testing.assert_allclose(actor(*arguments).continuous, reference(*arguments).continuous, atol=1e-5)


def test_only_large_layers_and_convolutions_are_rounded():
    torch.manual_seed(0)
    large, head, inputs = torch.nn.Linear(256, 256), torch.nn.Linear(256, 8), torch.randn(256, 256)
    convolution = torch.nn.Conv2d(1, 2, 3)

    with LargeLayersInBfloat16():
        rounded, convolved, exact = large(inputs), convolution(inputs[None]), head(inputs)

    assert torch.equal(exact, head(inputs))
    assert 0 < (rounded - large(inputs)).abs().max() < 0.05
    assert 0 < (convolved - convolution(inputs[None])).abs().max() < 0.05


@pytest.mark.parametrize(
    ("sensor", "network", "expected"),
    [
        (Sensor("a", (3,)), {"hidden_units": 512}, "cpu"),
        (Sensor("a", (3,)), MEMORY, "cpu"),
        (Sensor("a", (3,)), {"hidden_units": 256, **MEMORY}, "cuda"),
        (EVERYTHING.sensors[1], {}, "cuda"),
    ],
)
def test_unasked_cuda_gets_only_the_networks_that_are_worth_it(sensor, network, expected, monkeypatch):
    policy = build(BehaviorSpec((sensor,), continuous=1), "ppo", **network).policy
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_failure_on", lambda device: None)

    assert hardware.choose_device(policy, None).type == expected


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
@pytest.mark.parametrize(("spec", "network"), [(HYBRID, {}), (HYBRID, MEMORY), (EVERYTHING, {})])
def test_a_gpu_learns_as_the_cpu_does(device, trainer, spec, network):
    ours, theirs = (build(spec, trainer, place, precision="float32", **network) for place in (device, "cpu"))

    assert_learn_alike(ours, theirs, tables(spec, **network), tolerance=3e-2)

    assert (ours.accelerator.graphed_step.replays > 0) == (device == "cuda" and not network)
    actor = choose_actor(ours.policy, True, np.random.default_rng(0))
    assert type(actor) is (CopyActor if spec is HYBRID else TorchActor)
