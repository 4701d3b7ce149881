"""What eager's kernels check of their arguments, but PyTorch's fake ops let pass."""

from downhaul.locating import locate
from downhaul.torch.registry import Op
from downhaul.tracing.sizes import DType, is_bfloat16


def require(op: Op, holds: bool, what: str) -> None:
    if not holds:
        raise locate(RuntimeError(f"{op.name} expects {what}"))


def require_kind(op: Op, dtype: DType, kinds: str) -> None:
    """`kinds` are NumPy's letters."""
    if ("f" if is_bfloat16(dtype) else dtype.kind) not in kinds:
        raise locate(NotImplementedError(f"{op.name} is not defined for {dtype}"))
