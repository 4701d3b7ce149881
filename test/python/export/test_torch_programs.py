"""`dh.export` of PyTorch modules."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import downhaul as dh


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, unused=None):
        self.calls += 1
        self.total = self.total + x.sum(0)
        return {"y": x * self.calls + self.total, "nothing": None}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
        self.counter = Counter()
        self.decoder = nn.Linear(4, 4)
        self.decoder.weight = self.encoder[0].weight

    def forward(self, x, *, context):
        y = self.encoder(x) + self.encoder(context).mean((0, 1))
        return self.decoder(self.counter(y, unused=x)["y"])


PRESERVED = ("encoder", "encoder.0", "encoder.1", "counter")


def inputs(batch):
    return torch.randn(batch, 4), torch.randn(batch + 1, 3, 4)


def state_of(module):
    """All that an export could disturb."""
    return [
        (name, each.training, {key: copy.copy(value) for key, value in vars(each).items()})
        for name, each in module.named_modules()
    ], [each.tolist() for each in module.state_dict().values()]


@pytest.fixture(scope="module")
def exported():
    x, context = inputs(1)
    return dh.export(Model(), (x,), {"context": context}, dynamic=True, preserve=PRESERVED)


@pytest.fixture
def program(exported, tmp_path):
    """With buffers of its own."""
    exported.save(tmp_path / "model.dhp")
    return dh.load(tmp_path / "model.dhp")


def assert_acts_like(program, model, batches):
    for batch in batches:
        x, context = inputs(batch)
        assert_close(program(x, context=context), model(x, context=context).detach())


def test_buffers_advance_at_any_batch_size(program):
    model = Model()
    assert_acts_like(program, model, (3, 1, 3))
    assert program.weights["counter.calls"] == 3
    assert program.weights.keys() == model.state_dict().keys()
    assert np.shares_memory(program.weights["decoder.weight"], program.weights["encoder.0.weight"])
    x, context = inputs(3)
    result = program(x.numpy(), context=context.numpy())
    assert type(result) is np.ndarray
    assert_close(torch.from_numpy(result), model(x, context=context).detach())


def test_submodules(program):
    model, (x, context) = Model(), inputs(3)
    for each in (x, context):
        assert_close(program.submodule("encoder")(each), model.encoder(each).detach())
    counter = program.submodule("counter")
    for _ in range(2):
        assert_close(counter(x, unused=x), model.counter(x, unused=x))
    assert program.weights["counter.calls"] == 2


def test_replacing_a_submodule_that_is_called_twice(program):
    model, other = Model(), nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
    model.encoder[0] = other
    replaced = program.replace("encoder.0", other)
    assert_acts_like(replaced, model, [3])
    assert "encoder.0.1.weight" in replaced.weights and program.weights["counter.calls"] == 0

    model.encoder = nn.Tanh()
    assert_acts_like(replaced.replace("encoder", np.tanh), model, [3])
    for wrong, text in ((nn.Linear(4, 5), r",5\]"), (nn.Linear(5, 4), "in_features=5")):
        with pytest.raises(dh.ShapeError, match=rf"original is encoder.0\(input: .*\n.*{text}"):
            program.replace("encoder.0", wrong)


def test_the_module_is_left_as_it_was():
    model, (x, context) = Model(), inputs(2)
    before = state_of(model)
    program = dh.export(model, (x,), {"context": context}, preserve=PRESERVED)
    program(x, context=context)
    assert program.weights["decoder.bias"].ctypes.data == model.decoder.bias.data_ptr()
    with pytest.raises(RuntimeError):
        dh.export(model, (x,), {"context": context[..., :2]}, preserve=PRESERVED)
    with pytest.raises(
        ValueError, match=r"no submodule 'encoder\.2'; the nearest are 'encoder\.1'"
    ):
        dh.export(model, (x,), {"context": context}, preserve=["encoder.2"])
    assert state_of(model) == before and torch.is_grad_enabled()


def test_training_mode():
    model = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout(0.5))
    x = torch.randn(8, 64)
    program = dh.export(model, (x,), preserve=["1"])
    torch.manual_seed(0)
    first, second = program(x), program(x)
    torch.manual_seed(0)
    assert torch.equal(program(x), first) and not torch.equal(first, second)
    for _ in range(3):
        normalized = model[0](x).detach()
    assert_close(first, (first != 0) * 2 * normalized)
    assert 0.3 < (first == 0).float().mean() < 0.7
    for name, expected in model.named_buffers():
        assert_close(torch.from_numpy(program.weights[name]), expected)


@pytest.mark.parametrize(
    "f", [lambda x: x.squeeze(0), lambda x: x[:2] * 2, lambda x: x + 1 if len(x) == 1 else x.relu()]
)
def test_code_that_tells_a_size_of_one_from_others(f):
    program = dh.export(f, (torch.ones(3, 2),), dynamic=True)
    for x in (torch.ones(1, 2), torch.ones(4, 2)):
        assert_close(program(x), f(x))


@pytest.mark.parametrize(
    ("norm", "served", "refused"),
    [
        (nn.BatchNorm1d(3), (1, 3, 2), (1, 3, 1)),
        (nn.InstanceNorm1d(3, track_running_stats=True), (1, 3, 2), (2, 3, 1)),
    ],
)
def test_statistics_of_one_value_are_refused_as_in_eager(norm, served, refused):
    program, x = dh.export(norm, (torch.ones(2, 3, 4),), dynamic=True), torch.randn(served)
    assert_close(program(x), norm(x).detach())
    for each in (program, norm):
        with pytest.raises(ValueError):
            each(torch.ones(refused))


def test_a_convolution_does_not_constrain_the_batch():
    model = nn.Conv2d(2, 2, 1)
    program, x = dh.export(model, (torch.ones(1, 2, 4, 4),), dynamic=True), torch.randn(17, 2, 3, 5)
    assert_close(program(x), model(x).detach())


def test_inside_pytorch_code():
    model, x = nn.Linear(4, 2, dtype=torch.bfloat16), torch.randn(3, 4, dtype=torch.bfloat16)
    program = dh.export(model, (x,))
    assert_close(dh.jit(lambda y: torch.relu(program(y)))(x), model(x).relu().detach())
    with pytest.raises(dh.UnsupportedError, match="cannot be differentiated"):
        dh.jit(program)(x.requires_grad_())


def test_a_transformer():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)).eval()
    path, ids = "transformer.h.0.attn", torch.randint(32, (3, 5))
    program = dh.export(model, (ids[:1, :4],), {"use_cache": False}, dynamic=True, preserve=[path])
    result = program(input_ids=ids, use_cache=False)
    assert_close(result.logits, model(ids).logits.detach())
    assert result[0] is result["logits"] and result.loss is None and [*result] == ["logits"]
    assert program.graph.outputs[0].meta.shape == (-1, -1, 32)
    assert_close(program(ids[:, :1], use_cache=False).logits, model(ids[:, :1]).logits.detach())
    hidden = torch.randn(2, 3, 8)
    assert_close(program.submodule(path)(hidden), model.get_submodule(path)(hidden))
    with pytest.raises(dh.UnsupportedError, match="is a DynamicCache"):
        dh.export(model, (ids,), preserve=[path])
