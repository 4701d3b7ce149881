"""What Hypothesis draws and shrinks: the outline of a program. Simpler choices come first."""

import contextlib
import functools
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from fuzz import ROOT
from fuzz.case import Settings

set_hypothesis_home_dir(ROOT / "build/hypothesis")


@dataclass(frozen=True)
class Argument:
    # Letters for the sizes of its axes.
    axes: str
    dtype: str
    # "whole", "eighths" or "special".
    values: str
    # "dense", "strided", or "alias" for a view of an earlier argument.
    layout: str
    seed: int


@dataclass(frozen=True)
class Plan:
    settings: Settings
    # For each call.
    sizes: tuple[tuple[int, int, int], ...]
    arguments: list[Argument]
    # The kind of each statement, and a seed for its details.
    steps: list[tuple[str, int]]


def _weighted(weights):
    return st.sampled_from([choice for choice, weight in weights.items() for _ in range(weight)])


def _one_in(count):
    return _weighted({False: count - 1, True: 1})


# Hypothesis's integers are mostly small, and would often be the same.
_SEEDS = st.binary(min_size=4, max_size=4).map(int.from_bytes)
_AROUND_VECTORS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
_SMALL = (1, 2, 3, 3, 4, 4, 5, 6)
_SCALES = {
    "small": (_SMALL,) * 3,
    "empty": ((0, 0, 1, 2, 3),) * 3,
    "vectors": (_AROUND_VECTORS, _AROUND_VECTORS, _AROUND_VECTORS[:11]),
    "tiles": ((48, 100, 129, 257), (24, 67, 128, 200), (1, 2, 3, 5, 40)),
    "long": ((513, 1000, 2049, 4099), (1, 2, 3, 4, 9), (1, 2, 3)),
    "threads": ((20011, 32768, 50001), (1, 2, 3), (1, 2)),
}
_SIZES = {name: st.tuples(*map(st.sampled_from, pools)) for name, pools in _SCALES.items()}
_SCALE = _weighted({"small": 10, "empty": 3, "vectors": 20, "tiles": 4, "long": 2, "threads": 1})
_SIMULATED_SCALE = _weighted({"small": 10, "empty": 3, "vectors": 20, "tiles": 2, "long": 1})
_DERIVATIVE_SCALE = _weighted({"small": 5, "empty": 1, "vectors": 2})

_AXES = _weighted({"n": 3, "nm": 7, "mn": 2, "m": 1, "mk": 1, "mm": 2, "knm": 2, "nmk": 2, "": 1})
_COMMON_DTYPES = {"float64": 5, "float32": 7, "int64": 2, "int32": 2} | dict.fromkeys(
    ("int16", "int8", "uint8", "bool", "float16", "bfloat16", "complex64", "complex128"), 1
)
_DTYPES = {
    "numpy": _weighted(_COMMON_DTYPES | dict.fromkeys(("uint16", "uint32", "uint64"), 1)),
    # Eager PyTorch has few ops for the wider unsigned integers.
    "torch": _weighted(_COMMON_DTYPES),
}
_VALUES = _weighted({"whole": 6, "eighths": 1, "special": 3})
_LAYOUT = _weighted({"dense": 5, "strided": 3, "alias": 2})

_STEPS = {"elementwise": 8, "view": 7, "write": 9, "reduction": 4, "rearranging": 4, "echo": 6}
_STEPS |= {"product": 2, "rounding": 2, "selection": 1}
_STEP = _weighted(_STEPS | {"branch": 1, "loop": 1, "sweep": 1, "transform": 1})
# Dynamo would leave branches and loops to Python.
_STRAIGHT_STEP = _weighted(_STEPS)
_DERIVATIVE_STEP = _weighted({"view": 2, "elementwise": 2, "write": 1, "transform": 1})
_BACKWARD_STEP = _weighted(
    {"view": 2, "elementwise": 3, "write": 2, "reduction": 2, "kink": 1, "smooth": 3, "echo": 1}
)

FRONT_ENDS = {
    "numpy": (73, {}),
    "numpy derivatives": (9, {"derivatives": True}),
    "torch": (14, {"library": "torch"}),
    "torch derivatives": (2, {"library": "torch", "derivatives": True}),
    "torch.compile": (1, {"library": "torch", "dynamo": True}),
    "torch.compile derivatives": (1, {"library": "torch", "dynamo": True, "derivatives": True}),
}


def _targets():
    """A level that this machine cannot run keeps its place, so that a seed keeps its program."""
    flags = Path("/proc/cpuinfo").read_text().split()
    levels = {"x86-64": "sse2", "x86-64-v2": "sse4_2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
    runnable = [level if flag in flags else "cpu" for level, flag in levels.items()]
    return st.sampled_from([*["cpu"] * 14, *runnable, "sm_90", "sm_90", "sm_80"])


_FRONT_END = _weighted({name: weight for name, (weight, _) in FRONT_ENDS.items()})
_TARGET = _targets()
_RARELY, _SOMETIMES = _one_in(10), _one_in(3)
# PyTorch takes ten times as long to trace with symbolic sizes.
_SIZES_CHANGE = {"numpy": _one_in(5), "torch": _RARELY}


@st.composite
def _settings(draw):
    _, fixed = FRONT_ENDS[draw(_FRONT_END)]
    chosen = Settings(**fixed)
    is_differentiable = chosen.derivatives and chosen.library == "torch"
    return Settings(
        **fixed,
        # torch.compile would choose the GPU only for tensors that are on one.
        target="cpu" if chosen.dynamo else draw(_TARGET),
        backward=is_differentiable and (chosen.dynamo or draw(st.booleans())),
        arena=not draw(st.booleans()),
        guards_ends=not draw(_SOMETIMES),
        threads=3 if draw(st.booleans()) else 1,
    )


@functools.cache
def _arguments(library, derivatives):
    dtypes = st.just("float64") if derivatives else _DTYPES[library]
    values = st.just("whole") if derivatives else _VALUES
    each = st.builds(Argument, _AXES, dtypes, values, _LAYOUT, _SEEDS)
    return st.lists(each, min_size=1, max_size=3)


@functools.cache
def _steps(kinds, least, most):
    return st.lists(st.tuples(kinds, _SEEDS), min_size=least, max_size=most)


@st.composite
def plans(draw):
    settings = draw(_settings())
    count = 3 if draw(_SIZES_CHANGE[settings.library]) else 1
    if count > 1 and not draw(_SOMETIMES):
        settings = replace(settings, dynamic=True)
    most = 20 if settings.library == "numpy" else 14 if count == 1 else 7
    scale, steps = _SCALE, _steps(_STRAIGHT_STEP if settings.dynamo else _STEP, 4, most)
    if settings.derivatives:
        scale = _DERIVATIVE_SCALE
        steps = (
            _steps(_BACKWARD_STEP, 3, 12) if settings.backward else _steps(_DERIVATIVE_STEP, 0, 4)
        )
    elif settings.is_cuda:
        scale = _SIMULATED_SCALE
    # The program is written for the longest axis, so that it makes nothing huge of any.
    first, *later = sorted((draw(_SIZES[draw(scale)]) for _ in range(count)), key=max, reverse=True)
    # Sizes in the same order mostly keep the program valid. Others make it raise.
    later = [sizes if draw(_RARELY) else _ordered_like(first, sizes) for sizes in later]
    arguments = draw(_arguments(settings.library, settings.derivatives))
    return Plan(settings, (first, *(later or [first])), arguments, draw(steps))


def _ordered_like(model, sizes):
    return tuple(sorted(sizes)[sorted(model).index(size)] for size in model)


def _search(seed, condition, *phases):
    """Hypothesis tries the simplest plan, and then one at random."""
    settings = hypothesis.settings(
        max_examples=2, database=None, deadline=None, phases=(Phase.generate, *phases)
    )
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        hypothesis.find(plans(), condition, settings=settings, random=Random(seed))


def _first_tries(seed):
    tried = []
    _search(seed, tried.append)
    return tried


def plan_of(seed):
    """A search of its own for each, since a longer one would mostly vary its earlier plans."""
    return _first_tries(seed)[-1]


class _OutOfTrials(BaseException):
    """Hypothesis lets this through."""


def shrink(seed, fails, trials):
    """Offers `fails` ever simpler versions of this seed's plan, which is taken to fail."""
    # Hypothesis needs the same answer each time. Its first try, the simplest plan, must not fail.
    answers = {repr(each): each == plan_of(seed) for each in _first_tries(seed)}

    def condition(plan):
        if len(answers) > trials:
            raise _OutOfTrials
        if repr(plan) not in answers:
            answers[repr(plan)] = fails(plan)
        return answers[repr(plan)]

    with contextlib.suppress(_OutOfTrials):
        _search(seed, condition, Phase.shrink)
