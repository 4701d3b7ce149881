"""Stores that would outlive a call. One that rebinds a weight becomes a write, others an error."""

from collections.abc import Iterator, Sequence
from typing import Any

from downhaul.errors import UnsupportedError
from downhaul.export import constants
from downhaul.export.description import Form
from downhaul.export.front_ends import Held, Library
from downhaul.locating import call_at, locate
from downhaul.tracing.capture.containers import CapturedDict, Container
from downhaul.tracing.capture.scope import Scope
from downhaul.tracing.sizes import same_shape
from downhaul.tracing.storage import Array, Storage


class Stores:
    def __init__(self, scope: Scope, library: Library) -> None:
        self._scope = scope
        self._library = library
        # For each weight that was rebound, what stands for its new value.
        self._successors: dict[Storage, Array] = {}

    def pending(self) -> set[tuple[int, ...]]:
        return {tuple(map(id, store)) for store in self._items()}

    def settle(self, earlier: set[tuple[int, ...]]) -> None:
        """Writes to the weights that have been rebound since `earlier` was pending."""
        writes = []
        for store in list(self._items()):
            owner, key, value = store
            if tuple(map(id, store)) in earlier or not self._library.is_leaf(owner.original(key)):
                continue
            old, new = self._library.held(owner.original(key)), self._library.held(value)
            is_alike = old and new and old.dtype == new.dtype and same_shape(old.shape, new.shape)
            if old and new and is_alike and new.form is not Form.NUMBER:
                writes.append((owner, key, old.value, new.value.read()))
        for owner, key, array, contents in writes:
            array.with_access(True).write(contents)
            if array.storage not in self._successors:
                array.storage.watchers += (self._refuse_old_value,)
            successor = self._successors[array.storage] = array.with_access(True)
            owner.forget_store(key, self._library.made(Held(Form.ARRAY, successor)))

    def refuse_others(self) -> None:
        for _, owner, *operands in self._changes():
            if type(owner) is CapturedDict and len(operands) == 2:
                old, new = owner.original(operands[0]), operands[1]
                constant = constants.constant_of(old)
                if old is new or (constant and constant == constants.constant_of(new)):
                    continue
            if issubclass(type(owner), Container) and owner.last_change:
                name, *line = owner.last_change
                raise call_at(*line, locate, _refusal(name))
            source = self._scope.source_of(owner)
            raise _refusal(source.name if source else "an outer object")

    def _changes(self) -> Sequence[Sequence[Any]]:
        return self._scope.pending_changes()

    def _items(self) -> Iterator[tuple[CapturedDict, Any, Any]]:
        for action, owner, *operands in self._changes():
            if type(owner) is CapturedDict and action.__name__ == "__setitem__":
                yield owner, operands[0], operands[1]

    def _refuse_old_value(self, array: Array, is_write: bool) -> None:
        successor = self._successors[array.storage]
        if not is_write and all(step is not successor for step, _ in array.views()):
            raise UnsupportedError(
                "cannot export a use of a weight's old value after a boundary has rebound it; "
                "copy it first"
            )


def _refusal(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot export a change to {name}, as a program keeps only arrays, and those of one shape "
        "and dtype; return the value instead"
    )
