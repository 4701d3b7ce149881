"""Results that are views of an argument, or of each other."""

from collections.abc import Callable, Sequence

from mlir import ir

from downhaul.errors import FormatError, UnsupportedError
from downhaul.export.description import Leaf, View
from downhaul.export.formulas import Values
from downhaul.export.front_ends import Held
from downhaul.export.ledger import Ledger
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
    for view in views:
        match view.operation:
            case "slice":
                array = array.slice(values.shape(view.starts), values.shape(view.shape), view.steps)
            case "transpose":
                array = array.transpose(view.steps)
            case "reshape":
                array = array.reshape(values.shape(view.shape))
            case "broadcast":
                array = array.broadcast(values.shape(view.shape))
            case "diagonal":
                array = array.diagonal()
            case "real" | "imag":
                array = array.part(view.operation)
            case unknown:
                raise FormatError(f"the program returns the unknown view {unknown!r}")
    return array


def refuse_overlap(
    leaves: Sequence[Leaf], arguments: Sequence[Held], weights: Sequence[tuple[Leaf, Held]] = ()
) -> None:
    """A function's code takes its arguments to be apart from all else, where one is written."""
    owners = {held.value.storage: leaf for leaf, held in weights}
    owners |= {held.value.storage: leaf for leaf, held in weights if leaf.is_written}
    for leaf, held in zip(leaves, arguments, strict=True):
        if type(held.value) is Array:
            other = owners.setdefault(held.value.storage, leaf)
            if other is not leaf and (leaf.is_written or other.is_written):
                raise UnsupportedError(
                    f"{other.name} and {leaf.name} share memory, and one of them is written; "
                    "pass a copy"
                )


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
