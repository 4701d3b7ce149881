"""Results that are views of an argument, or of each other."""

from collections.abc import Callable, Collection, Mapping, Sequence

from downhaul._mlir import ir
from downhaul.errors import FormatError, UnsupportedError
from downhaul.export.description import Form, Leaf, View
from downhaul.export.formulas import Values
from downhaul.export.front_ends import Held
from downhaul.export.ledger import Ledger
from downhaul.tracing.sizes import Shape, broadcasts_to, element_count, is_complex
from downhaul.tracing.storage import Array, Storage
from downhaul.tracing.symbolic import depends_on_data
from downhaul.tracing.views import RuntimeIndex

VIEWS = ("slice", "transpose", "reshape", "broadcast", "diagonal", "real", "imag")
_STEPS = {"dh.slice": "steps", "dh.transpose": "permutation"}


def views_of(array: Array, ledger: Ledger) -> tuple[View, ...] | None:
    """The steps from its whole storage to an array. None if only the compiled code knows them."""
    steps = []
    for _, view in array.views():
        if view is None:
            continue
        is_dynamic = RuntimeIndex in map(type, view.starts)
        if is_dynamic or view.name == "dh.strided" or depends_on_data(*view.shape, *view.starts):
            return None
        key = _STEPS.get(view.name)
        numbers = tuple(ir.DenseI64ArrayAttr(view.attributes[key])) if key else ()
        shape, starts = (tuple(map(ledger.extent, each)) for each in (view.shape, view.starts))
        steps.append(View(view.name.removeprefix("dh."), shape, starts, numbers))
    return tuple(steps)


def viewed(array: Array, views: Sequence[View], values: Values) -> Array:
    """No compiled code checks a view that is returned, so this does."""
    for view in views:
        starts, shape = values.shape(view.starts), values.shape(view.shape)
        is_shape = all(size >= 0 for size in shape)
        match view.operation:
            case "slice" if is_shape and _is_inside(array.shape, starts, shape, view.steps):
                array = array.slice(starts, shape, view.steps)
            case "transpose" if sorted(view.steps) == [*range(array.ndim)]:
                array = array.transpose(view.steps)
            case "reshape" if is_shape and element_count(shape) == element_count(array.shape):
                array = array.reshape(shape)
            case "broadcast" if is_shape and broadcasts_to(array.shape, shape):
                array = array.broadcast(shape)
            case "diagonal" if array.ndim > 1 and array.shape[-1] == array.shape[-2]:
                array = array.diagonal()
            case "real" | "imag" if is_complex(array.dtype):
                array = array.part(view.operation)
            case other:
                raise FormatError(f"the program returns a {other} that does not fit its array")
    return array


def _is_inside(whole: Shape, starts: Shape, shape: Shape, steps: Sequence[int]) -> bool:
    if not len(whole) == len(starts) == len(shape) == len(steps):
        return False
    return all(
        size == 0 or (0 <= start < length and 0 <= start + (size - 1) * step < length)
        for length, start, size, step in zip(whole, starts, shape, steps, strict=True)
    )


def refuse_overlap(
    leaves: Sequence[Leaf],
    arguments: Sequence[Held],
    weights: Mapping[str, Array],
    written_weights: Collection[str],
) -> None:
    """A function's code takes its arguments to be apart from all else, where one is written."""
    owners = {array.storage: (name, False) for name, array in weights.items()}
    owners |= {weights[name].storage: (name, True) for name in written_weights}
    for leaf, held in zip(leaves, arguments, strict=True):
        if held.form is Form.ARRAY:
            other, is_written = owners.get(held.value.storage, (None, False))
            if other is not None and (leaf.is_written or is_written):
                raise UnsupportedError(
                    f"{other} and {leaf.name} share memory, and one of them is written; pass a copy"
                )
            owners[held.value.storage] = leaf.name, leaf.is_written


def keep_in_step(
    copy: Array, whole: Array, view: Callable[[], Array], tell: Callable[[], None]
) -> None:
    """Makes `copy` behave as the view of `whole` that it stands for, by repeating their writes.

    Calls `tell` if that shows.
    """
    repeated: set[Storage] = set()
    is_repeating = False

    def watch(array: Array, is_write: bool) -> None:
        nonlocal is_repeating
        if is_repeating:
            return
        if not is_write and array.storage in repeated:
            tell()
        if is_write:
            is_repeating = True
            if (alias := view()).storage is whole.storage:
                source, target = (copy, alias) if array.storage is copy.storage else (alias, copy)
                target.store(source.read())
                repeated.add(target.storage)
            is_repeating = False

    copy.storage.watchers += (watch,)
    whole.storage.watchers += (watch,)


def refuse_writes(array: Array, reason: str) -> None:
    def watch(_: Array, is_write: bool) -> None:
        if is_write:
            raise UnsupportedError(reason)

    array.storage.watchers += (watch,)
