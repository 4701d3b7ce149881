"""The transforms that are under way. Each is a body among those round the current block."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from downhaul.errors import TraceError
from downhaul.tracing.builder import Builder
from downhaul.tracing.sizes import Size
from downhaul.tracing.tensor import Tensor
from downhaul.tracing.trace import current_trace

DIFFERENTIATING = ("grad", "jvp", "vjp")


class Level(NamedTuple):
    """A transform that is under way, such as `Level("grad", {"argnums": 0, ...})`."""

    kind: str
    options: dict[str, Any]


@dataclass
class Frame:
    level: Level
    # Of a vmap: the size of the batch, and the number of the member.
    size: Size = 0
    member: Tensor | None = field(default=None, repr=False)
    # Whether `dh.random` has drawn in it.
    draws: bool = False
    # How many rules of `custom_vjp`s are being traced for it. It does not differentiate those.
    open_rules: int = 0


def bodies() -> list[Builder]:
    """The blocks that are open inside the function, outermost first."""
    builder, found = current_trace().builder, []
    while builder.parent:
        found.append(builder)
        builder = builder.parent
    return found[::-1]


def frames() -> list[Frame]:
    """Outermost first."""
    return [body.frame for body in bodies() if body.frame]


def differentiate_function() -> None:
    """Notes that the whole function will be differentiated once it has been traced."""
    root = current_trace().root
    root.frame = root.frame or Frame(Level("vjp", {}))


def _with_outermost() -> list[Frame]:
    outermost = current_trace().root.frame
    return [outermost, *frames()] if outermost else frames()


def differentiating() -> list[Frame]:
    """The levels that will differentiate what is traced now."""
    current_trace().derivative_questions += 1
    found: list[Frame] = []
    for frame in _with_outermost():
        found += [frame] if frame.level.kind in DIFFERENTIATING else []
        del found[max(len(found) - frame.open_rules, 0) :]
    return found


@contextmanager
def inside_rule(count: int = 1) -> Iterator[None]:
    """What is traced here stands for a derivative at the innermost `count` levels."""
    innermost = _with_outermost()[-1]
    innermost.open_rules += count
    try:
        yield
    finally:
        innermost.open_rules -= count


def batches_of_draw(name: str) -> list[Frame]:
    """The vmaps whose members each get numbers of their own. Refuses a draw that one forbids."""
    found = []
    for frame in frames():
        randomness = frame.level.options.get("randomness")
        if randomness == "error":
            raise TraceError(
                f"{name} draws random numbers inside dh.vmap; pass it randomness='same' to share "
                "them across the batch, or randomness='different' to draw for each member"
            )
        found += [frame] if randomness == "different" else []
    return found
