"""Users' own encoders."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sparring.errors import ExportError
from sparring.export import unity
from sparring.export.graph import BATCH, Graph, Value
from sparring.export.lower import lower
from sparring.export.model import export_policy
from sparring.export.runtime import open_session
from sparring.export.trace import Recorder
from sparring.spec import Sensor
from tests.export.policies import decide, make_policy, operators, random_inputs, run

FLAT, ROWS, PLANES = (6,), (4, 6), (4, 7, 6)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def in_place(x):
    y = x * 2
    y += 1
    y.mul_(x).clamp_(min=-1)
    F.silu(y, inplace=True)
    total = torch.zeros(x.shape)
    total -= y
    keep = x > 0
    keep &= y > 0
    return total * keep


def assigning(x):
    y = x.clone()
    y[:, 0] = 1
    return y


def with_unused_work(x):
    x.cumsum(1)
    return x * 2


EXPORTABLE = {
    "Linear": (FLAT, nn.Linear(6, 3, bias=False)),
    "Linear on rows": (ROWS, nn.Linear(6, 3)),
    "Conv1d": (ROWS, nn.Conv1d(4, 2, 3, stride=2, padding=1)),
    "Conv1d same": (ROWS, nn.Conv1d(4, 2, 3, padding="same", dilation=2)),
    "Conv2d": (PLANES, nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2, bias=False)),
    "Conv2d same": (PLANES, nn.Conv2d(4, 2, (2, 3), padding="same")),
    "Conv2d reflect": (PLANES, nn.Conv2d(4, 2, 3, padding=(2, 1), padding_mode="reflect")),
    "padding": (
        PLANES,
        nn.Sequential(nn.ConstantPad2d((1, 0, 2, 3), 0.5), nn.ReplicationPad2d((0, 1, 2, 0))),
    ),
    "MaxPool1d": (ROWS, nn.MaxPool1d(3, 2, 1)),
    "MaxPool2d": (PLANES, lambda x: F.max_pool2d(x, 2)),
    "AvgPool1d": (ROWS, nn.AvgPool1d(2)),
    "AvgPool2d": (PLANES, nn.AvgPool2d(3, 2, (1, 0))),
    "AvgPool2d without its padding": (PLANES, nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    "global average": (PLANES, nn.AdaptiveAvgPool2d(1)),
    "uneven average": (PLANES, nn.AdaptiveAvgPool2d((3, None))),
    "adaptive maximum": (PLANES, nn.AdaptiveMaxPool2d((2, 4))),
    "adaptive 1D": (ROWS, nn.Sequential(nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(1))),
    "BatchNorm1d": (FLAT, nn.BatchNorm1d(6, affine=False)),
    "BatchNorm2d": (PLANES, nn.BatchNorm2d(4)),
    "LayerNorm": (ROWS, nn.LayerNorm((4, 6))),
    "GroupNorm": (PLANES, nn.GroupNorm(2, 4)),
    "RMSNorm": (ROWS, nn.RMSNorm(6)),
    "Dropout": (PLANES, nn.Sequential(nn.Dropout(inplace=True), nn.Dropout2d(), nn.ReLU(inplace=True))),
    "Embedding": (FLAT, nn.Sequential(Applying(lambda x: x.abs().clamp(max=4).long()), nn.Embedding(5, 3))),
    "LSTMCell": (
        FLAT,
        nn.Sequential(nn.LSTMCell(6, 3, bias=False), Applying(lambda state: state[0] * state[1])),
    ),
    **{
        repr(activation): (ROWS, activation)
        for activation in (
            *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(4), nn.ELU(0.5), nn.SELU(), nn.GELU()),
            *(nn.GELU("tanh"), nn.SiLU(inplace=True), nn.Mish(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(2)),
            *(
                nn.Softsign(),
                nn.Hardtanh(),
                nn.Hardsigmoid(),
                nn.Hardswish(),
                nn.Softmax(1),
                nn.LogSoftmax(-1),
            ),
        )
    },
    "view by size": (PLANES, lambda x: x.view(x.size(0), -1)),
    "batch folded in": (ROWS, lambda x: x.reshape(len(x) * 4, 6).softmax(1).view(x.shape[0], 2, -1)),
    "batch second": (ROWS, lambda x: x.transpose(0, 1).flatten(1).unflatten(1, (-1, 6)).sum(0)),
    "channels last": (PLANES, lambda x: x.permute(0, 2, 3, 1).contiguous()),
    "slices": (PLANES, lambda x: x[:, -1, None, 1:-2][..., ::2]),
    "list index": (ROWS, lambda x: x[:, 0, [4, 0, -1]] + x.select(1, 2).narrow(1, -3, 3)),
    "split": (
        ROWS,
        lambda x: torch.cat([*x.split([1, 5], -1)[::-1], *x.chunk(4, 2), *x.split(4, dim=2)], -1),
    ),
    "stack": (ROWS, lambda x: torch.stack(x.unbind(1)[::-1], dim=-1)),
    "expand and repeat": (FLAT, lambda x: x[:, None].expand(len(x), 2, -1).repeat(1, 2, 3)),
    "reductions": (PLANES, lambda x: x.mean((2, 3)) + x.sum(axis=[-1, 2]) + x.amin(2).amax(-1)),
    "max and min": (
        ROWS,
        lambda x: torch.max(x.max(1).values, x.min(dim=1)[0] * -1) + x.min(1).indices.float(),
    ),
    "spread": (ROWS, lambda x: x.std(1) + x.var(dim=1, unbiased=False) + x.norm(dim=1) + x.norm(1, 1)),
    "normalize": (FLAT, lambda x: F.normalize(x) + torch.linalg.norm(x, dim=1, keepdim=True)),
    "arithmetic": (FLAT, lambda x: (1 - x) / 3 + 2 / (x.square() + 1) - (-x) ** 3 + (torch.ones(6) - x)),
    "functions": (
        FLAT,
        lambda x: x.sin() * x.cos() + x.abs().log1p() * x.sign() + (x.exp() + 1).rsqrt() + x.floor(),
    ),
    "tensor bounds": (FLAT, lambda x: x.clamp(-torch.arange(6.0), torch.ones(6)) + x.clamp_min(0)),
    "comparisons": (
        FLAT,
        lambda x: (x.floor() == 0) * 1.0 + (x.floor() >= 1) * 2.0 + ((x <= -1) | (x > 3)) * 4.0,
    ),
    "count": (ROWS, lambda x: (x > 0).sum(1).float() + (x > 2).any(1) + (x != 0).all(dim=1).to(x.dtype)),
    "where": (FLAT, lambda x: torch.where(x > 0, x, -2.0) + x.where(x < 1, x * 3)),
    "attention": (
        ROWS,
        lambda x: (x @ x.mT / 9).masked_fill(torch.eye(4) > 0, -torch.inf).softmax(-1).bmm(x),
    ),
    "a constant for each agent": (ROWS, lambda x: torch.cat([torch.arange(6.0).expand(len(x), 1, 6), x], 1)),
    "tensors like the input": (
        FLAT,
        lambda x: torch.cat([x.new_ones(x.size(0), 2), torch.zeros_like(x) + x], 1),
    ),
    "in place": (FLAT, in_place),
    "unused work": (FLAT, with_unused_work),
}


def lowered(module, shape):
    def trace(rows):
        x = torch.randn(rows, *shape)
        with Recorder(module, {"x": x}) as recorder:
            y = module(x)
        return recorder.trace({"y": y})

    graph, inputs = Graph(), {"x": Value("x", (BATCH, *shape))}
    return graph.model(inputs, lower(graph, inputs, trace(2), trace(3)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", EXPORTABLE)
@torch.no_grad()
def test_an_operator_computes_what_torch_does_at_any_batch_size(name):
    shape, function = EXPORTABLE[name]
    module = Applying(function).eval()
    torch.manual_seed(0)
    for tensor in module.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.1)

    model = lowered(module, shape)

    assert operators(model) <= unity.ALLOWED_OPERATORS
    session = open_session(model.SerializeToString())
    for rows in (1, 7):
        x = torch.randn(rows, *shape) * 3
        (found,) = session.run(None, {"x": x.numpy()})
        torch.testing.assert_close(torch.tensor(found), module(x), rtol=1e-5, atol=1e-5)


class SmallCamera(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Dropout(), nn.AdaptiveAvgPool2d(2)
        )

    def forward(self, x):
        x -= 0.5
        return self.features(x).view(x.size(0), -1)


def test_a_policy_in_training_exports_with_its_users_encoder_in_eval_mode():
    camera = Sensor("camera", (3, 8, 8), "uint8")
    policy = make_policy([camera], 2, encoders={"camera": f"{__name__}:SmallCamera"}).train()
    inputs = *random_inputs(policy.spec, 7, np.random.default_rng(0)), np.zeros((7, 0), np.float32)
    decide(policy, *inputs)  # moves the batch norm's statistics

    outputs = run(export_policy(policy), *inputs)

    distribution, _ = decide(policy.eval(), *inputs)
    np.testing.assert_allclose(
        outputs["deterministic_continuous_actions"] * 3, distribution.gaussian.mean, atol=1e-5
    )


def export_with(function):
    policy = make_policy(continuous=2)
    policy.body.encoder.encoders[0] = Applying(function)
    return export_policy(policy)


@pytest.mark.parametrize(
    ("function", "operator", "reason"),
    [
        (lambda x: x.cumsum(1), "cumsum", "no translation"),
        (lambda x: x if x.sum(1)[0] > 0 else -x, "bool", "values to Python"),
        (lambda x: torch.from_numpy(x.numpy()), "numpy", "values to Python"),
        (assigning, "setitem", "no translation"),
        (lambda x: x - x.mean(0), "mean", "rows apart"),
        (lambda x: x.softmax(0), "softmax", "batch axis"),
        (lambda x: x / x.max(), "max", "another's"),
        (lambda x: x + torch.randn(6), "add", "random"),
        (lambda x: x + torch.arange(len(x))[:, None], "add", "numbers the agents"),
        (lambda x: x.exp() if len(x) > 2 else x.sin(), "sin", "another batch size"),
        (lambda x: torch.stack(list(x)), "getitem", "rows apart"),
        (lambda x: F.dropout(x), "dropout", "training=self.training"),
        (lambda x: torch.add(x, x, alpha=2), "add", "alpha"),
        (lambda x: (x.long() * 2).float(), "mul", "integers"),
        (lambda x: F.max_pool1d(x[:, None], 1, ceil_mode=True)[:, 0], "max_pool2d", "ceil_mode"),
    ],
)
def test_a_refusal_names_the_operator_the_module_and_the_reason(function, operator, reason):
    where = r"body\.encoder\.encoders\.0 \(.* > Applying\)"

    with pytest.raises(ExportError, match=f"'{operator}' in {where}: .*{reason}"):
        export_with(function)


def test_a_refusal_names_the_layer_within_the_encoder():
    layers = nn.Sequential(
        nn.Unflatten(1, (1, 6)), nn.GRU(6, 6, batch_first=True), Applying(lambda out: out[0][:, 0])
    )

    with pytest.raises(ExportError, match=r"'gru' in body\.encoder\.encoders\.0\.function\.1 \(.* > GRU\)"):
        export_with(layers)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / x.sum(1, keepdim=True), "not finite when all inputs are zero"),
        (lambda x: x / len(x), "differs from the policy"),
        (lambda x: x.no_such_method(), "AttributeError.*no_such_method"),
    ],
)
def test_other_faults_of_an_encoder_are_export_errors_too(function, message):
    with pytest.raises(ExportError, match=message):
        export_with(function)


def test_an_encoder_that_needs_positive_input_is_not_refused():
    assert export_with(lambda x: x.sqrt())
