"""Random programs of views and writes, whose arguments may overlap, in both modes of derivative."""

import re
from random import Random

import numpy as np
import pytest
from eager import leaves, run_eagerly
from fuzz.case import Settings
from fuzz.plans import Argument, Plan
from fuzz.writing.program import write

import downhaul as dh

STEPS = ("view", "write", "write", "elementwise", "reduction", "rearranging", "product")
AXES = ("n", "nm", "nm", "mn", "nmk")
LAYOUTS = ("dense", "strided", "alias")
# With these, the two modes might round apart, or meet an infinity in different orders.
INEXACT = re.compile(r"float(16|32)|complex|1j|inf|nan|sqrt|mod\(|nextafter|spacing|/|%=? \D|% 0")


def random_program(seed):
    """Its function, and one that makes its arguments."""
    random = Random(seed)
    sizes = tuple(random.choices(range(1, 7), k=3))
    arguments = [
        Argument(random.choice(AXES), "float64", "whole", random.choice(LAYOUTS), seed + at)
        for at in range(3)
    ]
    case, names = None, {"np": np}
    while case is None or INEXACT.search(case.body):
        steps = [(random.choice(STEPS), random.getrandbits(32)) for _ in range(10)]
        case = write(Plan(Settings(), (sizes,), arguments, steps), may_raise=False)
    print(case.script())
    exec(case.definitions(), names)
    return names["program"], lambda: names["arguments"](*case.calls[0])


@pytest.mark.parametrize("seed", range(16))
def test_both_modes_agree_and_write_as_eager_does(seed):
    program, make_arguments = random_program(seed)

    def with_rest(arguments):
        return lambda first: program(first, *arguments[1:])

    rng = np.random.default_rng(0)
    eager, forward, reverse = (make_arguments() for _ in range(3))
    expected, direction = run_eagerly(program, *eager), rng.normal(size=eager[0].shape)
    values, tangents = dh.jvp(with_rest(forward), forward[:1], [direction])
    again, pullback = dh.vjp(with_rest(reverse), reverse[0])
    for pair in leaves((values, forward, again, reverse), (expected, eager) * 2):
        np.testing.assert_array_equal(*pair)

    weights = tuple(rng.normal(size=np.shape(each)) for each in values)
    along = sum(np.sum(w * t) for w, t in zip(weights, tangents, strict=True))
    np.testing.assert_allclose(np.sum(pullback(weights)[0] * direction), along, 1e-9, 1e-9)
