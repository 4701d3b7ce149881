"""Quantized tensors, which are traced as their integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._ops import OpOverload

from downhaul.errors import UnsupportedError
from downhaul.torch.recording import special_ops
from downhaul.torch.registry import aten
from downhaul.torch.values.dtypes import QUANTIZED, to_torch
from downhaul.torch.values.encoded import Encoded
from downhaul.torch.values.fakes import Fakes
from downhaul.tracing.capture.program import Source

if TYPE_CHECKING:
    from downhaul.torch.recording.dispatch import Args, Kwargs, Recorder

# These only move the integers about.
_REARRANGEMENTS = frozenset(
    (
        *("reshape", "view", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "T"),
        *("select", "narrow", "__getitem__", "contiguous", "clone", "detach"),
    )
)


class Grid(NamedTuple):
    """An integer q stands for (q - zero_point) * scale. With an `axis`, those are vectors."""

    dtype: torch.dtype
    scale: Any
    zero_point: Any
    axis: int | None = None

    @property
    def qscheme(self) -> torch.qscheme:
        return torch.per_tensor_affine if self.axis is None else torch.per_channel_affine

    def along(self, rank: int) -> tuple[Any, Any]:
        """The scale and the zero point, ready to broadcast."""
        if self.axis is None:
            return torch.scalar_tensor(self.scale, dtype=torch.float32), self.zero_point
        shape = (-1,) + (1,) * (rank - self.axis - 1)
        return self.scale.reshape(shape), self.zero_point.reshape(shape)


class Quantized(Encoded):
    kind = "quantized"
    grid: Grid

    def call(self, name: str, args: tuple[Any, ...], on_dense: Callable[[], Any]) -> Any:
        grid = self.grid
        answers = {"dtype": grid.dtype, "qscheme": grid.qscheme, "layout": torch.strided}
        answers |= {"is_quantized": True, "is_sparse": False}
        if grid.axis is None:
            answers |= {"q_scale": grid.scale, "q_zero_point": grid.zero_point}
        else:
            answers |= {"q_per_channel_scales": grid.scale, "q_per_channel_axis": grid.axis}
            answers |= {"q_per_channel_zero_points": grid.zero_point}
        if name in answers:
            return answers[name]
        if name in ("stride", "is_contiguous"):
            return on_dense()
        if name == "int_repr":
            return _copy(self.dense)
        if name == "dequantize":
            scale, zero_point = grid.along(self.dense.ndim)
            return ((_copy(self.dense).long() - zero_point).to(scale.dtype) * scale).float()
        is_retyped = any(type(each) is torch.dtype for each in args)
        if name in _REARRANGEMENTS and grid.axis is None and not is_retyped:
            return _quantized(on_dense(), grid, self.dense._downhaul.notes["qparams"])
        return NotImplemented

    def recipe(self) -> tuple[Callable[..., Any], list[Any]]:
        _, *parameters, axis = self.grid
        if axis is None:
            return torch._make_per_tensor_quantized_tensor, [self.dense, *parameters]
        return torch._make_per_channel_quantized_tensor, [self.dense, *parameters, axis]


def _copy(x: torch.Tensor) -> torch.Tensor:
    """In the memory format that PyTorch's quantized ops give."""
    return x.clone(memory_format=torch._prims_common.suggest_memory_format(x))


def _quantized(integers: torch.Tensor, grid: Grid, qparams: dict[str, Any]) -> Quantized:
    tensor = Quantized.of(integers)
    tensor.grid = grid
    integers._downhaul.notes = {"is_quantized": True, "qparams": qparams}
    return tensor


def _qparams(fakes: Fakes, grid: Grid) -> dict[str, Any]:
    """A value that is known only at run time is None."""

    def known(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return fakes.known_values(value)
        return value if type(value) in (int, float) else None

    found = {"scale": known(grid.scale), "zero_point": known(grid.zero_point), "axis": grid.axis}
    return {"qscheme": grid.qscheme} | {
        k: v for k, v in found.items() if k != "axis" or v is not None
    }


def capture(fakes: Fakes, source: Source) -> Quantized:
    scope = fakes.scope

    def part(method: Callable[..., Any], name: str = "") -> Any:
        with fakes.on_real_tensors():
            found = scope.guards.computed(
                name or f"{source.name}.{method.__name__}()", method, source
            )
        return scope.capture(found)

    dtype = scope.guards.same_value(scope.guards.attribute(source, "dtype"))
    scheme = part(torch.Tensor.qscheme)
    if dtype not in QUANTIZED or scheme not in (torch.per_tensor_affine, torch.per_channel_affine):
        raise UnsupportedError(f"{source.name} is {dtype} with {scheme}, which is not supported")
    integers = part(torch.Tensor.int_repr, source.name)
    if scheme == torch.per_tensor_affine:
        grid = Grid(dtype, part(torch.Tensor.q_scale), part(torch.Tensor.q_zero_point))
    else:
        scales = part(torch.Tensor.q_per_channel_scales)
        zero_points = part(torch.Tensor.q_per_channel_zero_points)
        grid = Grid(dtype, scales, zero_points, int(part(torch.Tensor.q_per_channel_axis)))
    return _quantized(integers, grid, _qparams(fakes, grid))


@special_ops.special(aten.quantize_per_tensor.default, aten.quantize_per_tensor.tensor_qparams)
@special_ops.special(aten.quantize_per_channel.default)
def _quantize(recorder: Recorder, op: OpOverload, args: Args, kwargs: Kwargs) -> Quantized:
    x, scale, zero_point, *axis, dtype = args
    has_float_zero = isinstance(zero_point, torch.Tensor) and zero_point.is_floating_point()
    if dtype not in QUANTIZED or x.dtype != torch.float32 or has_float_zero:
        raise UnsupportedError(
            f"{op} is supported only from float32 to qint8, quint8 or qint32, with integer zeros"
        )
    if axis and not (
        0 <= axis[0] < x.ndim and scale.shape == zero_point.shape == (x.shape[axis[0]],)
    ):
        raise ValueError(f"{op}: scales and zero_points must be as long as axis {axis[0]}")
    qparams = _qparams(recorder, Grid(dtype, scale, zero_point, *axis))
    limits = torch.iinfo(to_torch(QUANTIZED[dtype]))
    with recorder.nested():
        if axis:
            copies = scale.to(torch.float64, copy=True), zero_point.to(torch.int64, copy=True)
            grid = Grid(dtype, *copies, *axis)
        else:
            numbers = (y.item() if isinstance(y, torch.Tensor) else y for y in (scale, zero_point))
            grid = Grid(dtype, *numbers)
        scale, zero_point = grid.along(x.ndim)
        zeros = torch.as_tensor(zero_point) if axis else torch.scalar_tensor(zero_point)
        is_inside = ((zeros >= limits.min) & (zeros <= limits.max)).all()
        torch._assert_async(is_inside, f"a zero point is out of the range of {dtype}")
        steps = (x * scale.float().reciprocal()).round()
        steps = steps.double() if dtype is torch.qint32 else steps
        integers = (steps + zero_point).clamp(limits.min, limits.max).to(to_torch(QUANTIZED[dtype]))
        return _quantized(_copy(integers), grid, qparams)
