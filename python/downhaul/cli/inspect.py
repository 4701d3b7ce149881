"""`downhaul inspect`."""

import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from typing import Any

from numpy.lib.array_utils import byte_bounds

from downhaul._mlir import ir
from downhaul.cli import programs
from downhaul.cli.progress import step
from downhaul.export import formulas, modules
from downhaul.export.description import Computed, Function, Leaf
from downhaul.export.program import Program
from downhaul.runtime.passes import operations
from downhaul.runtime.wording import amount, counted, printable
from downhaul.tracing.sizes import describe

# Past this many ops, the table would bury the rest.
_SHORT_GRAPH = 60

type Facts = dict[str, Any]


def main(options: Namespace) -> None:
    program = programs.open_program(options)
    with step("Inspecting", options.quiet):
        facts = _gather(program)
        has_table = options.table or (facts["ops"] <= _SHORT_GRAPH and not options.json)
        table = program.graph.table().split("\n") if has_table else []
    if options.json:
        print(json.dumps(facts | ({"table": table} if table else {}), indent=2))
        return

    sections: dict[str, list[str]] = {}
    for number, entry in enumerate(facts["cases"], 1):
        which = f" of case {number}" if len(facts["cases"]) > 1 else ""
        sections[f"Arguments{which}"] = _columns(map(_leaf_cells, entry["arguments"]))
        sections[f"Results{which}"] = _columns(map(_leaf_cells, entry["results"]))
        sections[f"Constraints{which}"] = _columns(
            (each["location"], each["condition"]) for each in entry["constraints"]
        )
    sections["Submodules"] = _columns(
        (each["path"], counted(each["calls"], "call")) for each in facts["submodules"]
    )
    sections["Weights"] = _columns(
        (kind, counted(n["elements"], "element"), counted(n["arrays"], "array"), amount(n["bytes"]))
        for kind in ("parameters", "buffers")
        if (n := facts[kind])["arrays"]
    ) or ["none"]
    if options.weights:
        sections["Each weight"] = _columns(map(_weight_cells, facts["weights"]))
    sections["Graph"] = table or [f"{counted(facts['ops'], 'op')}, which --table lists"]

    print(*map(printable, facts["signature"].split("\n")), sep="\n")
    for title, lines in sections.items():
        if lines:
            print(f"\n{title}:", *(f"  {printable(line)}" for line in lines), sep="\n")


def _gather(program: Program) -> Facts:
    description, weights = program._description, program.weights
    buffers = set(description.buffers)
    written = {x.weight for f in description.functions for x in f.inputs if x.is_written}
    calls = Counter[str]()
    for entry in program._entries:
        reached = modules.reachable(program._functions, [entry.symbol])
        calls |= Counter(call.path for function in reached for call in function.calls)

    listed, first_at = [], dict[Any, str]()
    for name, array in weights.items():
        # Tied weights have the same elements, in any shape.
        place = (array.dtype, array.size, byte_bounds(array)) if array.size else name
        first = first_at.setdefault(place, name)
        listed.append(
            {
                **{"name": name, "dtype": array.dtype.name, "shape": array.shape},
                **{"buffer": name in buffers, "written": name in written},
                "tied_to": None if first == name else first,
            }
        )

    def totals(are_buffers: bool) -> Facts:
        arrays = [weights[name] for name in first_at.values() if (name in buffers) == are_buffers]
        elements, size = sum(x.size for x in arrays), sum(x.nbytes for x in arrays)
        return {"arrays": len(arrays), "elements": elements, "bytes": size}

    return {
        "signature": program.signature,
        "cases": [*map(_entry, program._entries)],
        "submodules": [{"path": path, "calls": calls[path]} for path in program.submodules],
        "parameters": totals(False),
        "buffers": totals(True),
        "weights": listed,
        "ops": _count_ops(program._module.operation),
    }


def _entry(function: Function) -> Facts:
    texts = formulas.texts(function)

    def described(leaf: Leaf) -> Facts:
        return {
            **{"name": leaf.name, "form": leaf.form.value, "dtype": leaf.dtype},
            "shape": [texts[x.formula] if isinstance(x, Computed) else x for x in leaf.shape],
            **{"type": programs.describe(leaf), "written": leaf.is_written},
        }

    return {
        "arguments": [*map(described, function.arguments)],
        "results": [described(result.leaf) for result in function.results],
        "constraints": [
            {
                "condition": formulas.condition(function, each, texts),
                "location": os.path.basename(each.location),
            }
            for each in function.constraints
        ],
    }


def _count_ops(module: ir.Operation) -> int:
    return sum(op.name.startswith(("dh.", "arith.")) for op in operations(module))


def _leaf_cells(leaf: Facts) -> tuple[str, ...]:
    return leaf["name"], leaf["type"], "written in place" * leaf["written"]


def _weight_cells(weight: Facts) -> tuple[str, ...]:
    remarks = [each for each in ("buffer", "written") if weight[each]]
    remarks += [] if weight["tied_to"] is None else [f"tied to {weight['tied_to']}"]
    return weight["name"], describe(weight["dtype"], weight["shape"]), ", ".join(remarks)


def _columns(rows: Iterable[Iterable[str]]) -> list[str]:
    cells = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
