"""`x[i]` asks for the value of a symbolic int or a tensor of rank 0, but `select` does not."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from downhaul.tracing.capture.containers import plain

_SUBSCRIPTS = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)


class Subscripts(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in _SUBSCRIPTS:
            tensor, index, *value = args
            items = [_symbolic(each) for each in (index if type(index) is tuple else [index])]
            if torch.SymInt in map(type, items):
                tensor, items = _selected(tensor, items)
                index = tuple(items) or ...
            else:
                index = tuple(items) if type(index) is tuple else items[0]
            args = tensor, index, *value
        return function(*args, **(kwargs or {}))


def _symbolic(item: Any) -> Any:
    if type(item) is slice:
        return slice(*map(_symbolic, (item.start, item.stop, item.step)))
    is_integer = isinstance(item, torch.Tensor) and item.dtype in (torch.int64, torch.int32)
    return item.item() if is_integer and not item.ndim else plain(item)


def _selected(tensor: torch.Tensor, items: list[Any]) -> tuple[torch.Tensor, list[Any]]:
    """Applies the symbolic ints, and gives the items that remain."""
    axis, others, rest = 0, [], tensor.ndim - sum(map(_axis_count, items))
    for item in items:
        if type(item) is torch.SymInt:
            tensor = tensor.select(axis, item)
        else:
            axis += rest if item is ... else _axis_count(item)
            others.append(item)
    return tensor, others


def _axis_count(item: Any) -> int:
    if item is None or item is ... or type(item) is bool:
        return 0
    if isinstance(item, list | tuple):
        item = torch.as_tensor(item)
    is_mask = isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8)
    return int(item.ndim) if is_mask else 1
