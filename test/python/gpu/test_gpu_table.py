"""The comparisons with eager from test/python/arrays, on the simulated GPU.

With test/python/arrays on PYTHONPATH, `python test_gpu_table.py 0 500` runs more random programs.
"""

import re
import sys

import awkward_sizes
import numpy as np
import pytest
import test_control_flow as control_flow
import test_symbolic_sizes as symbolic
from device_tensors import Tensor, from_dlpack
from eager import assert_programs_match, assert_same_values, leaves, run_eagerly
from samples import program
from table import GROUPS

import downhaul as dh

pytestmark = pytest.mark.usefixtures("assembled")


@pytest.mark.parametrize("group", GROUPS)
def test_matches_eager(group):
    assert_programs_match([program(source) for source in GROUPS[group]], target="cuda")


def is_sampled(source):
    """All assignments by index are taken, since the GPU lowers them its own way."""
    return symbolic.checksum(source) % 21 == 0 or re.search(r"\[[^]]*\bids[^]]*\] [+*-]?= ", source)


@pytest.mark.parametrize("source", [s for s in symbolic.ROWS if is_sampled(s)])
def test_symbolic_row(source):
    case = program(source)
    compiled = dh.jit(case.function, dynamic=True, target="cuda")
    symbolic.assert_matches_at_sizes(case, symbolic.size_maps(symbolic.checksum(source)), compiled)


def at_the_end_of_memory(array, slack):
    """Unlike the runtime's own blocks, this has no room after it for a stray access."""
    padded = np.concatenate([array.flat[:slack], array.flat])
    return Tensor.of(padded).view(lambda whole: whole[slack:].reshape(array.shape))


@pytest.mark.parametrize("group", awkward_sizes.GROUPS)
def test_arguments_have_exact_bounds_and_any_alignment(group):
    for number, case in enumerate(awkward_sizes.GROUPS[group][1::4]):
        tensors = tuple(at_the_end_of_memory(x, slack=number % 2) for x in case.arguments())
        results = dh.jit(case.function, target="cuda")(*tensors)
        arguments = case.arguments()
        expected = run_eagerly(case.function, *arguments)
        for actual, wanted in leaves((tensors, results), (arguments, expected)):
            assert_same_values(from_dlpack(actual).numpy(), wanted)


@pytest.mark.parametrize("function", control_flow.LOOPS)
def test_loop(function):
    dynamic = control_flow.LOOPS.index(function) % 2 == 1
    calls = control_flow.with_counts(300) + (control_flow.with_counts(17) if dynamic else [])
    control_flow.assert_same_values(function, *calls, dynamic=dynamic, target="cuda")


def test_random_control_flow():
    assert sum(control_flow.check_random_program(seed, target="cuda") for seed in range(6)) >= 4


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        control_flow.check_random_program(seed, target="cuda")
