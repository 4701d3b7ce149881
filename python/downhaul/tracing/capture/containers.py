"""Stand-ins for the user's dicts and lists.

Each guards just what is read from it, and keeps what is written to itself: the real container
changes only when the call path replays `changes`. They are no subclasses of the built-in types,
whose C code would read past these methods, but `isinstance` says that they are.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    MutableMapping,
    Sequence,
    ValuesView,
)
from functools import partial
from typing import TYPE_CHECKING, Any

from downhaul._native import MISSING
from downhaul.errors import UnsupportedError
from downhaul.locating import user_frame
from downhaul.tracing.capture import bodies
from downhaul.tracing.capture.places import Place, of_contents
from downhaul.tracing.capture.program import Source

if TYPE_CHECKING:
    from downhaul.tracing.capture.scope import Scope

# A function for the call path to call, then its arguments.
type Change = tuple[Callable[..., Any], *tuple[Any, ...]]


class Container:
    def __init__(self, scope: Scope, source: Source, base: type) -> None:
        self._scope = scope
        self._source = source
        self._base: Any = base
        # The name of what was last changed, and the user's file, line and function that did it.
        self.last_change: tuple[str, str, int, str] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._source.value)

    def plain(self) -> Any:
        """A built-in container with the same contents."""
        raise NotImplementedError

    def changes(self) -> Iterator[Change]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.plain())

    def __eq__(self, other: object) -> bool:
        return bool(self.plain() == plain(other))

    def _check_change(self, what: str = "", place: Callable[[], Place] | None = None) -> None:
        """`place` gives what is to change, if a body can undo that."""
        bodies.check_thawed(self._scope, self)
        if self._scope.journal is not None and place:
            bodies.note(self._scope, place())
        elif self._scope.outside is not None:
            raise bodies.refusal(self._scope, f"change {what or self._source.name}")
        frame = user_frame()
        line = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        self.last_change = what or self._source.name, *line
        kind = type(self._source.value)
        for name in ("__setitem__", "__delitem__"):
            if getattr(kind, name) is not getattr(self._base, name):
                raise UnsupportedError(
                    f"cannot trace a change to {self._source.name}, a {kind.__name__} with its own "
                    f"{name}"
                )

    def _measure(self, function: Callable[[Any], Any]) -> Any:
        guards, source = self._scope.guards, self._source
        name = f"{function.__name__}({source.name})"
        return guards.same_value(guards.computed(name, function, source))


def plain(value: Any) -> Any:
    return value.plain() if issubclass(type(value), Container) else value


class CapturedDict(Container, MutableMapping[Any, Any]):
    """A dict, or the attributes of a module or object if `prefix` says how to name them."""

    def __init__(self, scope: Scope, source: Source, base: type, prefix: str | None = None) -> None:
        super().__init__(scope, source, base)
        self._prefix = prefix
        self._items: dict[Any, Any] = {}
        self._keys: dict[Any, None] | None = None
        # Since order matters, a key that is deleted and stored again is in both.
        self._deleted: dict[Any, None] = {}
        self._stored: dict[Any, Any] = {}

    def get(self, key: Any, default: Any = None, /) -> Any:
        key = self._scope.as_key(key)
        if key not in self._items:
            self._items[key] = self._scope.capture(self._item(key))
        value = self._items[key]
        return default if value is MISSING else value

    def __contains__(self, key: object) -> bool:
        key = self._scope.as_key(key)
        if self._keys is not None:
            return key in self._keys
        if key in self._items:
            return self._items[key] is not MISSING
        source = self._item(key)
        self._scope.guards.same_type(source)
        return source.value is not MISSING

    def __getitem__(self, key: Any) -> Any:
        value = self.get(key, MISSING)
        if value is not MISSING:
            return value
        if self._base is defaultdict and self.default_factory is not None:
            self[key] = self._scope.call(self.default_factory)
            return self[key]
        raise KeyError(self._scope.as_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        key = self._scope.as_key(key)
        # `self.w -= g` stores the array that is already there.
        if self._items.get(key, MISSING) is not value:
            name = "" if self._prefix is None else f"{self._prefix}{key}"
            self._check_change(name, partial(self._place, key))
            self._items[key] = self._stored[key] = value
        if self._keys is not None:
            self._keys[key] = None

    def __delitem__(self, key: Any) -> None:
        key = self._scope.as_key(key)
        if key not in self:
            raise KeyError(key)
        self._check_change()
        self._items[key] = MISSING
        self._deleted[key] = None
        self._stored.pop(key, None)
        if self._keys is not None:
            del self._keys[key]

    def keys(self) -> KeysView[Any]:
        if self._keys is None:
            keys = [key for key in self._scope.members(self._source) if key not in self._deleted]
            self._keys = dict.fromkeys([*keys, *self._stored])
        return self._keys.keys()

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(self.keys())

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, /, *default: Any) -> Any:
        if default and key not in self:
            return default[0]
        value = self.get(key)
        del self[key]
        return value

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        for key in reversed(self) if last else self:
            return key, self.pop(key)
        raise KeyError("popitem(): dictionary is empty")

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def __or__(self, other: Any) -> Any:
        return self.plain() | plain(other)

    def __ror__(self, other: Any) -> Any:
        return other | self.plain()

    def __ior__(self, other: Any) -> CapturedDict:
        self.update(other)
        return self

    @property
    def default_factory(self) -> Any:
        return self._scope.capture(self._scope.guards.attribute(self._source, "default_factory"))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._base, name):
            raise UnsupportedError(f"cannot trace {name} on {self._source.name}")
        raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")

    def plain(self) -> Any:
        factory = [self.default_factory] if self._base is defaultdict else []
        return self._base(*factory, self.items())

    copy = plain

    def changes(self) -> Iterator[Change]:
        base = OrderedDict if self._base is OrderedDict else dict
        for key in self._deleted:
            yield base.pop, self, key, None
        for key, value in self._stored.items():
            yield base.__setitem__, self, key, value

    def original(self, key: Any) -> Any:
        """What the real dict has under a key, or `MISSING`."""
        return self._scope.capture(self._item(key))

    def forget_store(self, key: Any, value: Any) -> None:
        """Takes `value` for what the real dict has."""
        self._items[key] = value
        del self._stored[key]

    def _place(self, key: Any) -> Place:
        old, was_stored = self.get(key, MISSING), key in self._stored

        def put(value: Any) -> None:
            self._items[key] = self._stored[key] = value
            if value is old and not was_stored:
                del self._stored[key]
            if self._keys is not None:
                self._keys[key] = None
                if value is MISSING:
                    del self._keys[key]

        name = f"`{self._item(key).name}`"
        return Place((id(self), key), name, self, lambda: self._items[key], put)

    def _item(self, key: Any) -> Source:
        value = dict.get(self._source.value, key, MISSING)
        name = "" if self._prefix is None else f"{self._prefix}{key}"
        return self._scope.guards.item(self._source, key, value, name)


class _Values(ValuesView[Any]):
    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))


class _Items(ItemsView[Any, Any]):
    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))


def _on_contents(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: function(self.plain(), *map(plain, arguments))


class CapturedList(Container, Sequence[Any]):
    """A list or deque. To append or to read one item does not depend on the length, so a growing
    log causes no new traces. Any other use captures all the items, in a list that it then works on.
    """

    def __init__(self, scope: Scope, source: Source, base: type) -> None:
        super().__init__(scope, source, base)
        self._items: dict[int, Any] = {}
        self._appended: list[Any] = []
        self._original: list[Any] = []
        self._contents: Any = None

    def plain(self) -> Any:
        if self._contents is None:
            self._original = [self._item(index) for index in range(self._measure(len))]
            limit = [self._measure(_maxlen)] if self._base is deque else []
            self._contents = self._base(self._original + self._appended, *limit)
        return self._contents

    def append(self, value: Any, /) -> None:
        self._check_change()
        (self._appended if self._contents is None else self._contents).append(value)

    def extend(self, values: Any, /) -> None:
        for value in list(values):
            self.append(value)

    def __add__(self, other: Any) -> Any:
        return self.plain() + plain(other)

    def __mul__(self, count: int) -> Any:
        return self.plain() * count

    __rmul__ = __mul__

    def __iadd__(self, values: Any) -> CapturedList:
        self.extend(values)
        return self

    def __imul__(self, count: int) -> CapturedList:
        self._check_change()
        operator.imul(self.plain(), count)
        return self

    def __getitem__(self, index: Any) -> Any:
        if self._contents is None and self._base is list and isinstance(index, int):
            index = operator.index(index)
            if -len(self._appended) <= index < 0:
                return self._appended[index]
            item = self._item(index + len(self._appended) if index < 0 else index)
            if item is not MISSING:
                return item
        return self.plain()[index]

    def __len__(self) -> int:
        if self._contents is None and not self._appended:
            return int(self._measure(len))
        return len(self.plain())

    def __bool__(self) -> bool:
        if self._contents is None and not self._appended:
            return bool(self._measure(operator.truth))
        return bool(self.plain())

    def __setitem__(self, index: Any, value: Any) -> None:
        if not bodies.holds(self.plain(), index, value):
            self._check_change(place=self._place)
            self.plain()[index] = value

    def __delitem__(self, index: Any) -> None:
        self._check_change()
        del self.plain()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._base, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        if name in bodies.CHANGING:
            self._check_change()
        return getattr(self.plain(), name)

    def __contains__(self, value: object) -> bool:
        return value in self.plain()

    def __radd__(self, other: Any) -> Any:
        return other + self.plain()

    __iter__ = _on_contents(iter)
    __reversed__ = _on_contents(reversed)
    __lt__ = _on_contents(operator.lt)
    __le__ = _on_contents(operator.le)
    __gt__ = _on_contents(operator.gt)
    __ge__ = _on_contents(operator.ge)

    def changes(self) -> Iterator[Change]:
        added = self._appended
        if self._contents is not None:
            contents, kept = list(self._contents), len(self._original)
            if len(contents) < kept or any(map(operator.is_not, contents, self._original)):
                yield self._base.clear, self
                kept = 0
            added = contents[kept:]
        if added:
            yield self._base.extend, self, tuple(added)

    def _place(self) -> Place:
        return of_contents(self.plain(), f"`{self._source.name}`", self)

    def _item(self, index: int) -> Any:
        if index not in self._items:
            real = self._source.value
            value = real[index] if -len(real) <= index < len(real) else MISSING
            source = self._scope.guards.item(self._source, index, value)
            self._items[index] = self._scope.capture(source)
        return self._items[index]


class CapturedNamespace:
    """A `SimpleNamespace` or the like, whose own methods would read its attributes unseen."""

    __slots__ = ("_kind", "_scope")

    def __init__(self, scope: Scope, kind: type) -> None:
        self._scope = scope
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        return plain(self._scope.call(vars, self))

    def _copy(self) -> Any:
        return self._kind(**vars(self))

    def __eq__(self, other: object) -> bool:
        return bool(self._copy() == (other._copy() if type(other) is type(self) else other))

    def __contains__(self, name: str) -> bool:
        return name in self._copy()

    def __repr__(self) -> str:
        return repr(self._copy())


def _maxlen(queue: deque[Any]) -> int | None:
    return queue.maxlen


CONTAINERS: dict[type, type[Container]] = {
    dict: CapturedDict,
    OrderedDict: CapturedDict,
    defaultdict: CapturedDict,
    list: CapturedList,
    deque: CapturedList,
}
