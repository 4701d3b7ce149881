"""`dh.explain` on PyTorch's modules."""

import copy

import torch
from explained import explain, kernels_of, place_of


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 48)
        self.norm = torch.nn.BatchNorm1d(48)

    def forward(self, x):
        x.mul_(2)
        h = self.norm(self.linear(x))
        return torch.dropout(h, 0.5, True)


def test_a_module_in_training_is_left_as_it_was(tmp_path):
    block, x = Block(), torch.ones(16, 32)
    state, generator = copy.deepcopy(block.state_dict()), torch.get_rng_state()
    explanation = explain(tmp_path, block, x)

    (product,) = (each for each in kernels_of(explanation) if "dot" in each.ops)
    assert product.locations[0] == place_of(Block.forward, "self.linear(x)")
    assert product.flops >= 2 * 16 * 32 * 48
    assert ".linear.weight" in explanation.path.read_text()
    assert "the forward pass alone" in str(explanation)
    torch.testing.assert_close(block.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert (x == 1).all() and x._version == 0


def test_a_model_with_no_code_of_its_own_shows_that_of_its_layers(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(32, 48, bias=False))
    (kernel,) = kernels_of(explain(tmp_path, model, torch.ones(16, 32)))
    assert kernel.locations == (place_of(torch.nn.Linear.forward, "F.linear"),)


def test_bfloat16_tensors_that_are_written(tmp_path):
    x = torch.ones(10, 10, dtype=torch.bfloat16)
    explanation = explain(tmp_path, lambda x: x.add_(1), x.T)
    assert kernels_of(explanation)[0].bytes == 400
    assert "forward pass" not in str(explanation)
    assert (x == 1).all()
