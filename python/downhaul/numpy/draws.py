"""Random draws. The real generator makes them at each call, in order, after the guards have passed.

While tracing, a spare generator makes each draw once, only to learn its shape and dtype.
"""

import math
import operator
import random
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np
import numpy.random

from downhaul import _native
from downhaul._native import MISSING, StepKind
from downhaul.errors import UnsupportedError
from downhaul.numpy.array import Traced, TracedArray, TracedNumber, TracedScalar
from downhaul.numpy.operands import to_array, to_dtype, to_traced
from downhaul.tracing import levels, primitives
from downhaul.tracing.capture.bodies import where
from downhaul.tracing.capture.numbers import as_number, is_number
from downhaul.tracing.capture.outputs import Builder
from downhaul.tracing.capture.program import Source
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.storage import Array

_BIT_GENERATORS = (
    *(np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937),
    *(np.random.Philox, np.random.SFC64),
)
_SPARES: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
    **{kind: kind for kind in (*_BIT_GENERATORS, np.random.SeedSequence)},
}
_MAKERS = (*_SPARES, np.random.default_rng)

# The type of what these give depends on the draw, or they expose the generator's state.
_UNTRACEABLE = {"get_state", "set_state", "getstate", "setstate", "spawn", "bytes", "permuted"}
_UNTRACEABLE_IN_RANDOM = {"choice", "choices", "sample", "shuffle", "getrandbits", "randbytes"}
# How many leading arguments have no bearing on the shape of the result, even if they are ints.
_SHAPELESS = {"integers": 2, "randint": 2, "randrange": 3, "seed": 1}
# Where `size` stands, for the common methods that can draw for a whole batch in one call.
_SIZE_POSITIONS = {
    **dict.fromkeys(("random", "standard_normal"), 0),
    **dict.fromkeys(("normal", "uniform", "integers", "binomial"), 2),
}


class Generator:
    """Stands for a generator, bit generator or seed sequence."""

    def __init__(self, scope: Scope, source: Source, spare: Any) -> None:
        self._scope = scope
        self._source = source
        self._spare = spare

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._spare)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        is_python = type(self._spare) is random.Random
        if (
            not callable(getattr(self._spare, name))
            or name in _UNTRACEABLE
            or (is_python and name in _UNTRACEABLE_IN_RANDOM)
        ):
            raise UnsupportedError(f"{type(self._spare).__name__}.{name} cannot be traced")
        if name in _REWRITES and not is_python:
            return partial(_REWRITES[name], self)
        return partial(self._draw, name)

    def _draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        prologue = self._scope.prologue
        method = Source(f"{self._source.name}.{name}", getattr(self._spare, name))
        prologue.load(method, StepKind.ATTRIBUTE, [self._source], name)
        return _record(self._scope, method, args, kwargs, _SHAPELESS.get(name, 0))


def stand_in(scope: Scope, source: Source) -> Any:
    """The stand-in for a generator or one of its methods, or `MISSING`."""
    value, kind = source.value, type(source.value)
    if kind in _SPARES:
        return scope.remember(source, Generator(scope, source, _SPARES[kind](0)))
    if kind in (MethodType, BuiltinMethodType) and type(value.__self__) in _SPARES:
        generator = scope.capture(scope.guards.attribute(source, "__self__"))
        name = scope.capture(scope.guards.attribute(source, "__name__"))
        return partial(_call_method, generator, name)
    return MISSING


def makes_or_seeds_generator(function: object) -> bool:
    return function is np.random.seed or any(function is maker for maker in _MAKERS)


def call_for_effect(scope: Scope, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is np.random.default_rng and args and isinstance(args[0], np.random.Generator):
        return args[0]
    source = scope.prologue.load(Source(function.__name__), StepKind.CONSTANT, (), function)
    source.value = np.random.RandomState(0).seed if function is np.random.seed else function
    return _record(scope, source, args, kwargs, shapeless=1)


def _call_method(generator: Generator, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(generator, name)(*args, **kwargs)


def _record(scope: Scope, function: Source, args: Any, kwargs: Any, shapeless: int) -> Any:
    if scope.outside is not None:
        raise UnsupportedError(
            f"{function.name} cannot be called {where(scope)}, as it would draw just once; "
            "draw beforehand, or use dh.random"
        )
    if kwargs.get("out") is not None:
        raise UnsupportedError(f"{function.name}: the argument `out` is not supported")
    args = tuple(_argument(scope, x, index < shapeless) for index, x in enumerate(args))
    kwargs = {name: _argument(scope, x, name == "seed") for name, x in kwargs.items()}
    value = function.value(*_example(scope, args), **_example(scope, kwargs))

    builder = Builder(scope, scope.prologue, lambda _: Source())
    operands = function, builder.build(args), builder.build(kwargs)
    source = Source(f"{function.name}()", value)
    is_draw = value is not None and type(value) not in _SPARES
    if is_draw and (batches := levels.batches_of_draw(function.name)):
        return _record_for_members(scope, source, operands, batches)
    scope.prologue.load(source, StepKind.CALL, operands, _apply)

    if value is None:
        return None
    if type(value) in _SPARES:
        return scope.stands_for(source, Generator(scope, source, value))
    dtype = to_dtype(np.result_type(value))
    if type(value) is np.ndarray:
        return scope.stands_for(source, TracedArray(_as_input(scope, source)))
    scalar = scope.prologue.load(Source(source.name), StepKind.CALL, [source], dtype.type)
    kind = TracedScalar if isinstance(value, np.generic) else TracedNumber
    return scope.stands_for(source, kind(scope.inputs.add_scalar(scalar, dtype).read()))


def _apply(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _as_input(scope: Scope, source: Source) -> Array:
    scope.prologue.guard(StepKind.GUARD_LAYOUT, source, _native.layout_key(source.value), "a draw")
    return scope.inputs.add_private(source)


def _record_for_members(
    scope: Scope, source: Source, operands: tuple[Source, ...], batches: list[levels.Frame]
) -> Any:
    """A draw for each member of these vmaps. `source` holds an example of one."""
    one = source.value
    shape = (*(operator.index(batch.size) for batch in batches), *np.shape(one))
    dtype = to_dtype(np.result_type(one))
    source.value = np.empty(shape, dtype)
    draw = partial(_draw_many, shape, len(batches), dtype)
    scope.prologue.load(source, StepKind.CALL, operands, draw)
    members = [batch.member for batch in batches if batch.member]
    own = primitives.gather(_as_input(scope, source).read(), members)
    if type(one) is np.ndarray:
        return TracedArray(Array.holding(own))
    return (TracedScalar if isinstance(one, np.generic) else TracedNumber)(own)


def _draw_many(
    shape: tuple[int, ...], batch_axes: int, dtype: Any, method: Any, args: Any, kwargs: Any
) -> Any:
    is_numpy = type(method.__self__) is not random.Random
    position = _SIZE_POSITIONS.get(method.__name__) if is_numpy else None
    if position is None:
        draws = [method(*args, **kwargs) for _ in range(math.prod(shape[:batch_axes]))]
        return np.array(draws, dtype, order="C").reshape(shape)
    if position < len(args):
        return method(*args[:position], shape, *args[position + 1 :], **kwargs)
    return method(*args, **kwargs | {"size": shape})


def _argument(scope: Scope, value: Any, is_shapeless: bool) -> Any:
    """An argument of a draw, with whatever may decide the shape of the result guarded."""
    value = as_number(value)
    if is_number(value):
        return value if is_shapeless or isinstance(value, float) else value.specialize()
    if isinstance(value, list | tuple):
        items = [_argument(scope, item, is_shapeless) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, TracedScalar) and value.recipe:
        return value.recipe()
    if isinstance(value, Traced) and _is_computed(scope, value):
        raise UnsupportedError(
            "a random draw is made before the compiled code runs, so its parameters cannot be "
            "arrays that the function computes or has written"
        )
    return value


def _is_computed(scope: Scope, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_is_computed(scope, item) for item in value)
    return isinstance(value, Traced) and (
        scope.source_of(value) is None or value._as_array().storage.writes > 0
    )


def _example(scope: Scope, value: Any) -> Any:
    if type(value) is Generator:
        return value._spare
    if type(value) in (list, tuple):
        return type(value)(_example(scope, item) for item in value)
    if type(value) is dict:
        return {name: _example(scope, item) for name, item in value.items()}
    source = scope.source_of(value)
    return source.value if source else value


# With computed arguments, these are their own definitions in terms of a draw that has none.


def _normal(self: Generator, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    if not _is_computed(self._scope, (loc, scale)):
        return self._draw("normal", loc, scale, size)
    loc, scale, size = _parameters(loc, scale, size)
    primitives.check(to_array(~(scale < 0).any()).read(), ValueError, "scale < 0")
    return loc + scale * self._draw("standard_normal", size)


def _uniform(self: Generator, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if not _is_computed(self._scope, (low, high)):
        return self._draw("uniform", low, high, size)
    low, high, size = _parameters(low, high, size)
    return low + (high - low) * self._draw("random", size)


def _parameters(first: Any, second: Any, size: Any) -> tuple[Any, Any, Any]:
    first, second = (to_traced(x).astype(np.float64) for x in (first, second))
    if size is None:
        size = np.broadcast_shapes(first.shape, second.shape) or None
    return first, second, size


def _permutation(self: Generator, x: Any, axis: int = 0) -> Any:
    if isinstance(x, int | np.integer):
        return self._draw("permutation", operator.index(x))
    x = to_traced(x)
    return x.take(self._draw("permutation", x.shape[axis]), axis)


def _shuffle(self: Generator, x: Any, axis: int = 0) -> None:
    if type(x) is not TracedArray:
        raise UnsupportedError("only an array can be shuffled in a compiled function")
    x[...] = _permutation(self, x, axis)


def _choice(self: Generator, a: Any, *args: Any, **kwargs: Any) -> Any:
    if type(a) is not TracedArray or not a.ndim:
        return self._draw("choice", a, *args, **kwargs)
    axis = args[3] if len(args) > 3 else kwargs.get("axis", 0)
    kwargs.pop("axis", None)
    args = args[:3] + (0,) * (len(args) > 3) + args[4:]
    return a.take(self._draw("choice", a.shape[axis], *args, **kwargs), axis)


_REWRITES: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "uniform": _uniform,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "choice": _choice,
}
