"""Nests of tuples, lists and dicts, as control flow carries them. All else is a leaf."""

from collections.abc import Iterable, Iterator
from typing import Any

from downhaul.tracing.capture.program import MAX_NESTING, too_deep


def items_of(nest: Any) -> dict[Any, Any] | None:
    """None for a leaf."""
    # A captured container's stand-in gives the class of the real one.
    kind = nest.__class__
    if kind is dict:
        return dict(nest.items())
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return dict(enumerate(nest))
    return None


def named_leaves(nest: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the subscripts that lead to it."""
    if depth > MAX_NESTING:
        raise too_deep()
    items = items_of(nest)
    if items is None:
        yield path, nest
    for key, item in (items or {}).items():
        yield from named_leaves(item, f"{path}[{key!r}]", depth + 1)


def leaves(nest: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(nest)]


def leaves_like(template: Any, nest: Any) -> list[Any] | None:
    """A nest's leaves in the order of the template's, or None if they are not built alike."""
    expected, found = items_of(template), items_of(nest)
    if expected is None or found is None:
        return [nest] if expected is found else None
    if template.__class__ is not nest.__class__ or found.keys() != expected.keys():
        return None
    result = []
    for key, part in expected.items():
        if (inner := leaves_like(part, found[key])) is None:
            return None
        result += inner
    return result


def rebuilt(template: Any, new_leaves: Iterable[Any]) -> Any:
    """New containers like the template's."""
    remaining, items, kind = iter(new_leaves), items_of(template), template.__class__
    if items is None:
        return next(remaining)
    parts = {key: rebuilt(part, remaining) for key, part in items.items()}
    return parts if kind is dict else getattr(kind, "_make", kind)(parts.values())


def copied(nest: Any) -> Any:
    return rebuilt(nest, leaves(nest))


def outline(nest: Any) -> str:
    """A nest as messages write it: `(*, {'w': *})`."""
    return repr(rebuilt(nest, (_Star() for _ in leaves(nest))))


class _Star:
    def __repr__(self) -> str:
        return "*"
