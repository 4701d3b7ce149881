"""What `DOWNHAUL_CHECK` compares a section with: its nodes, as PyTorch runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import fx

from downhaul.checking.journal import Journal, Line
from downhaul.checking.originals import Original
from downhaul.locating import call_at
from downhaul.torch.calling.modes import without_function_modes
from downhaul.torch.dynamo import walker
from downhaul.tracing.capture.tracer import TracedCall

if TYPE_CHECKING:
    from downhaul.torch.dynamo.sections import Section


class Nodes(Original):
    def __init__(self, section: Section) -> None:
        self._section = section
        self.name = section.name

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._walk(args, _run, None)

    def run_watched(self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal) -> None:
        self._walk(args, _run, journal)

    def trace_watched(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], journal: Journal
    ) -> TracedCall:
        def walk(*args: Any) -> Any:
            journal.restart()
            self._walk(args, walker.trace_node, journal)
            return journal.values

        return self._section.trace(walk, args)

    def _walk(
        self,
        args: tuple[Any, ...],
        run: Callable[[fx.Node, walker.Values], Any],
        journal: Journal | None,
    ) -> Any:
        def step(node: fx.Node, values: walker.Values) -> Any:
            value, place = run(node, values), walker.place_of(node)
            if journal and place and journal.visit(Line(*place), ()):
                journal.note(Line(*place), node.name, value)
            return value

        section, values = self._section, self._section.bound(args)
        with without_function_modes():
            walker.walk(section.nodes, values, step)
        return walker.resolve(section.outputs, values)


def _run(node: fx.Node, values: walker.Values) -> Any:
    place = walker.place_of(node)
    return (
        call_at(*place, walker.run_node, node, values) if place else walker.run_node(node, values)
    )
