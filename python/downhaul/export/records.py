"""What a program gives in place of the objects of classes that it cannot import."""

import collections
import keyword
from collections.abc import Iterator
from functools import cache
from typing import Any

# As classes of no library, the tracer follows them as it does the user's.
_MODULE = "exported"


class Record:
    """A dataclass or another object. Its fields are reached by name, by key and by position."""

    __module__ = _MODULE

    def __getitem__(self, key: str | int | slice) -> Any:
        return vars(self)[key] if isinstance(key, str) else tuple(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self).values())

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return _written(self)


class MappingRecord(dict[str, Any]):
    """A dataclass that is also a dict, as Hugging Face's outputs are. Keys and positions skip the
    fields that are None."""

    __module__ = _MODULE

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __repr__(self) -> str:
        return _written(self)


def _written(record: object) -> str:
    fields = ", ".join(f"{name}={value!r}" for name, value in vars(record).items())
    return f"{type(record).__name__}({fields})"


@cache
def record_class(base: type, name: str) -> type:
    return type(_identifier(name), (base,), {"__module__": _MODULE})


@cache
def named_tuple_class(name: str, fields: tuple[str, ...]) -> type:
    return collections.namedtuple(_identifier(name), fields, rename=True, module=_MODULE)


def _identifier(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else "Result"
