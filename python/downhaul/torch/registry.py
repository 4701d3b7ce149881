"""Which ATen ops can be traced, and by what.

A decomposition is a pure function `(op, *arguments)` that gives a `Tensor`, or a sequence with one
for each result. PyTorch has checked the arguments by then, and `op` knows the results.

| In the schema | Arrives as |
|---|---|
| `Tensor` | a `Tensor`, or a `Scalar` where the user wrote a number (`x + 1`) |
| `Scalar`, `float` | a `Scalar`: a Python number, a symbolic size, or a `Tensor` of rank 0 |
| `int`, `SymInt` | a `Size`. Axes may be negative. |
| `ScalarType` | a NumPy dtype |
| a list, or an optional | a list of these, or None |

Defaults are filled in. Positional arguments come by position and keyword-only ones by name, but
only those that the function has parameters for. One that it lacks is refused unless it has its
default or shows in the results' types anyway, as `dtype` and `memory_format` do.

What it gives is converted and broadcast to the results' types, and takes eager's strides. None
stands for a result that has no value. `NotImplemented` leaves the op to its `composite`, if any.
To raise at run time, use `primitives.check(condition, RuntimeError, message)`.

Views, `copy_`, `_local_scalar_dense`, in-place variants and `out=` variants need no registration.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket

from downhaul.errors import UnsupportedError
from downhaul.torch.recording import schemas
from downhaul.torch.values.dtypes import from_torch
from downhaul.tracing.number import RuntimeNumber
from downhaul.tracing.sizes import FLOAT32, FLOAT64, INT64, DType, Shape, Size, is_half
from downhaul.tracing.tensor import Tensor, convert, scalar

aten = torch.ops.aten

type Scalar = Tensor | bool | Size | float | complex
type Target = OpOverload | OpOverloadPacket
type Decomposition = Callable[..., Any]

DECOMPOSITIONS: dict[OpOverload, Decomposition] = {}
COMPOSITES: dict[OpOverload, Callable[..., Any]] = {}


class Result(NamedTuple):
    shape: Shape
    dtype: DType


class Recorder(Protocol):
    """What an `Op` needs of the dispatch layer."""

    def shape_of(self, tensor: torch.Tensor) -> Shape: ...

    def write(self, tensor: torch.Tensor, contents: Tensor) -> None: ...

    def random_bits(self, shape: Shape, name: str) -> Tensor: ...

    def data_size(self, count: Tensor) -> Size: ...


class Op:
    """One call of an ATen op."""

    def __init__(
        self, recorder: Recorder, overload: OpOverload, fakes: dict[str, Any], returned: Any
    ) -> None:
        self._recorder = recorder
        self._returned = returned if isinstance(returned, tuple | list) else [returned]
        self.overload = overload
        # The arguments as PyTorch has them, by their names in the schema.
        self.fakes = fakes

    @property
    def name(self) -> str:
        return str(self.overload)

    @property
    def shape(self) -> Shape:
        """Of the first result. It is not known if it depends on data."""
        return self._recorder.shape_of(self._returned[0])

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return from_torch(self._returned[0].dtype)

    @property
    def results(self) -> Sequence[Result]:
        """An absent one is empty."""
        return [
            Result((0,), self.dtype)
            if not isinstance(each, torch.Tensor)
            else Result(self._recorder.shape_of(each), from_torch(each.dtype))
            for each in self._returned
        ]

    def giving(self, name: str) -> "Op":
        """The same call, as if its result were like one of its arguments."""
        return Op(self._recorder, self.overload, self.fakes, self.fakes[name])

    def promoted(self) -> DType:
        """The common dtype of the first two arguments, in which a comparison is made."""
        first, second, *_ = self.fakes.values()
        return from_torch(torch.result_type(*map(_promotable, (first, second))))

    def cast(self, value: Scalar) -> Tensor:
        """An operand in the dtype in which the first result is computed."""
        is_integers = isinstance(value, Tensor) and value.ndim and value.dtype.kind in "iu"
        if is_integers and torch.Tag.pointwise in self.overload.tags:
            # Promotion rounds them, even to a 16-bit float.
            value = as_tensor(value, self.dtype)
        return as_tensor(value, widened(self.dtype))

    def write(self, name: str, contents: Tensor) -> None:
        """Overwrites an argument, as batch norm does its running statistics."""
        self._recorder.write(self.fakes[name], contents)

    def random_bits(self, shape: Shape) -> Tensor:
        """64 fresh bits for each element, seeded at each call from PyTorch's generator."""
        return self._recorder.random_bits(shape, self.name)

    def data_size(self, count: Tensor) -> Size:
        """An int64 of rank 0, not negative, as a size. `masks.pick` takes this method."""
        return self._recorder.data_size(count)

    def refusal(self, reason: str) -> UnsupportedError:
        """To raise for a case that is not compiled, such as "with mode='bicubic'"."""
        return UnsupportedError(f"{self.name} is not supported {reason}")


def _promotable(value: Any) -> Any:
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)


def widened(dtype: DType) -> DType:
    """PyTorch computes with 16-bit floats in float32."""
    return FLOAT32 if is_half(dtype) else dtype


def as_tensor(value: Scalar, dtype: DType) -> Tensor:
    """Converts as C does, so an int that does not fit wraps round."""
    if isinstance(value, Tensor):
        return convert(value, dtype)
    if issubclass(type(value), RuntimeNumber):
        return convert(value.as_tensor(), dtype)  # type: ignore[union-attr]
    if dtype.kind in "iu" and isinstance(value, float):
        return convert(scalar(value, FLOAT64), dtype)
    if dtype.kind in "iu" and isinstance(value, int):
        return scalar(INT64.type((value + 2**63) % 2**64 - 2**63).astype(dtype), dtype)
    return scalar(value, dtype)


def implements[F: Decomposition](*targets: Target) -> Callable[[F], F]:
    """Registers a decomposition. A packet stands for its overloads that write to no argument.

    For an in-place op that has no functional form, it gives the new contents of `self`.
    """

    def register(decomposition: F) -> F:
        DECOMPOSITIONS.update(dict.fromkeys(_overloads(targets), decomposition))
        return decomposition

    return register


def composite[F: Callable[..., Any]](*targets: Target) -> Callable[[F], F]:
    """Registers a function of torch tensors that computes an op with other ops."""

    def register(function: F) -> F:
        COMPOSITES.update(dict.fromkeys(_overloads(targets), function))
        return function

    return register


def delegate(*targets: Target) -> None:
    """Leaves ops to PyTorch's own decompositions, which must give its gradients, at kinks too."""
    for target in targets:
        known = [each for each in _overloads([target]) if each in decomposition_table]
        if not known:
            raise LookupError(f"PyTorch has no decomposition of {target}")
        COMPOSITES.update({each: decomposition_table[each] for each in known})


def replaceable_ops(target: object) -> list[OpOverload]:
    """Those for which a user's decomposition of `target` is registered."""
    op = target._opoverload if isinstance(target, torch.library.CustomOpDef) else target
    if not isinstance(op, OpOverload | OpOverloadPacket):
        raise TypeError(
            "in PyTorch, a decomposition is for an op such as torch.ops.aten.tanh or a custom op, "
            f"not for {target!r}"
        )
    overloads = list(_overloads([op]))
    if all(map(schemas.is_composite, overloads)):
        raise ValueError(
            f"PyTorch writes {overloads[0]} with other ops before Downhaul sees it; "
            "decompose those instead"
        )
    return [each for each in overloads if not schemas.is_composite(each)]


def _overloads(targets: Sequence[Target]) -> Iterator[OpOverload]:
    for target in targets:
        if isinstance(target, OpOverload):
            yield target
            continue
        found = [getattr(target, name) for name in target.overloads()]
        yield from [each for each in found if not each._schema.is_mutable] or found
