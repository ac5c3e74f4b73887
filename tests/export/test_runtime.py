import numpy as np
import onnx
import pytest

from sparring.errors import CheckpointError
from sparring.export.model import export_policy
from sparring.export.runtime import OnnxPolicy
from sparring.spec import BehaviorSpec, Sensor
from tests.export.policies import make_policy, random_inputs
from tests.reference_data import reference


@pytest.fixture(scope="module")
def saved():
    return export_policy(make_policy(continuous=2, branches=(3, 3), memory={"memory_size": 8}))


@pytest.fixture
def path(saved, tmp_path):
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(saved)
    return path


def act(model, rows, deterministic=False):
    observations, masks = random_inputs(model.spec, rows, np.random.default_rng(0))
    memory = np.zeros((rows, model.memory_size), np.float32)
    return model.act(observations, np.ones_like(masks), memory, deterministic=deterministic)


@pytest.mark.parametrize(
    ("name", "shapes", "continuous", "branches", "memory_size"),
    [
        ("3DBall", [(8,)], 2, (), 0),
        ("Basic", [(20,)], 0, (3,), 0),
        ("Hallway", [(105,), (3,)], 0, (5,), 128),
        ("release21/Hallway", [(105,), (3,)], 0, (5,), 128),
        ("Sorter", [(20, 23), (10,), (8,)], 0, (3, 3, 3), 0),
        ("GridWorldColab", [(3, 64, 84)], 0, (5,), 0),
        ("Visual3DBall", [(12, 84, 84)], 2, (), 0),
        ("checkpoints/Volleyball-0.28.0/Hitter-20000012", [(12,)], 0, (3, 3, 2, 2), 0),
    ],
)
def test_unitys_models_are_described_and_act(name, shapes, continuous, branches, memory_size, capfd):
    model = OnnxPolicy(reference(f"unity/models/{name}.onnx"))

    sensors = tuple(Sensor(f"obs_{index}", shape) for index, shape in enumerate(shapes))
    assert (model.spec, model.memory_size) == (BehaviorSpec(sensors, continuous, branches), memory_size)
    for rows in (1, 7, 0):
        actions, memory = act(model, rows)
        assert (actions.continuous.shape, actions.continuous.dtype) == ((rows, continuous), np.float32)
        assert (actions.discrete.shape, actions.discrete.dtype) == ((rows, len(branches)), np.int64)
        assert memory.shape == (rows, memory_size)
        assert (np.abs(actions.continuous) <= 1).all() and (actions.discrete < branches).all()
    assert capfd.readouterr() == ("", "")


def test_more_than_ten_sensors_keep_their_order(tmp_path):
    policy = make_policy([Sensor(f"obs_{index}", (index + 1,)) for index in range(12)], continuous=1)
    (tmp_path / "model.onnx").write_bytes(export_policy(policy))

    assert OnnxPolicy(tmp_path / "model.onnx").spec == policy.spec


def test_a_seed_fixes_the_samples_which_still_change_from_step_to_step(path):
    def samples(seed):
        model = OnnxPolicy(path, seed)
        return [np.hstack(act(model, 20)[0]).tolist() for _ in range(2)]

    first, second = samples(1)
    assert samples(1) == [first, second]
    assert first != second
    assert samples(2)[0] != first
    assert samples(None) != samples(None)


def test_seeded_branches_are_sampled_independently(path):
    discrete = act(OnnxPolicy(path, seed=0), 5000)[0].discrete

    assert abs(np.corrcoef(discrete.T)[0, 1]) < 0.1


def test_a_model_without_deterministic_outputs_says_so():
    model = OnnxPolicy(reference("unity/models/Hallway.onnx"))

    with pytest.raises(CheckpointError, match=r"Hallway\.onnx cannot act deterministically"):
        act(model, 1, deterministic=True)


@pytest.mark.parametrize("name", ["SoccerTwos", "GridFoodCollector", "release21/3DBallHard"])
def test_a_version_2_model_is_refused(name):
    with pytest.raises(CheckpointError, match="is a version 2 model"):
        OnnxPolicy(reference(f"unity/models/{name}.onnx"))


@pytest.mark.parametrize("name", ["absent.onnx", "."])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(CheckpointError, match="Cannot read the model"):
        OnnxPolicy(tmp_path / name)


@pytest.mark.parametrize(
    "spoil", [lambda saved: b"", lambda saved: b"behaviors: {}\n", lambda saved: saved[:2000]]
)
def test_a_file_that_is_not_onnx_is_refused(path, saved, spoil):
    path.write_bytes(spoil(saved))

    with pytest.raises(CheckpointError, match="not an ONNX model"):
        OnnxPolicy(path)


def test_external_data_is_refused_with_a_remedy_that_works(path):
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=100)

    with pytest.raises(CheckpointError, match="external data"):
        OnnxPolicy(path)
    onnx.save(onnx.load(path), path)
    assert OnnxPolicy(path).spec.continuous == 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda graph: graph.node.remove(next(n for n in graph.node if "version_number" in n.output)),
            "no version",
        ),
        (lambda graph: setattr(graph.input[0], "name", "pixels"), "has the inputs.*pixels"),
        (lambda graph: setattr(graph.node[1], "op_type", "Unheard"), "cannot load.*Unheard"),
    ],
)
def test_an_onnx_file_that_is_no_usable_policy_is_refused(path, spoil, message):
    model = onnx.load(path)
    spoil(model.graph)
    onnx.save(model, path)

    with pytest.raises(CheckpointError, match=message):
        OnnxPolicy(path)
