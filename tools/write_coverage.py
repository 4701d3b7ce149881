"""Prints docs/coverage.md, from the registry of traced functions."""

import inspect
import sys
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

import downhaul  # noqa: F401
from downhaul.numpy import registry

NAMESPACES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "scipy.special")
UFUNC_METHODS = ("reduce", "accumulate", "outer", "at")

HEAD = """# Coverage

These compile, and any other function that computes with arrays raises `dh.UnsupportedError`.
[NumPy support](numpy.md) has their limits. This page is generated from the registry, by
`./dev run python tools/write_coverage.py > docs/coverage.md`.
"""


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(" ".join(f"`{name}`" for name in names), 100) + "\n"


def supported(namespace: Any) -> Iterator[tuple[str, Any]]:
    registered = set(map(id, registry.FUNCTIONS))
    for name, value in sorted(vars(namespace).items(), key=lambda item: item[0]):
        is_own = namespace.__name__.startswith("numpy") and id(value) in registered
        if is_own or (namespace.__name__, name) in registry.FOREIGN_UFUNCS:
            yield name, value


def missing_arguments(original: Any, implementation: Any) -> list[str]:
    """The parameters of NumPy's function that the traced one lacks."""
    if not callable(original):
        return []
    own = inspect.signature(implementation).parameters
    return [
        each.name
        for each in inspect.signature(original).parameters.values()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name not in own
    ]


def sections() -> Iterator[str]:
    yield HEAD
    ufuncs: dict[tuple[str, ...], list[str]] = {}
    gaps: dict[tuple[str, ...], list[str]] = {}
    for module in NAMESPACES:
        names = []
        for name, value in supported(import_module(module)):
            qualified = f"{module}.{name}".removeprefix("numpy.")
            if isinstance(value, np.ufunc) and not value.signature:
                methods = tuple(m for m in UFUNC_METHODS if (value, m) in registry.FUNCTIONS)
                ufuncs.setdefault(methods, []).append(qualified)
                continue
            names.append(name)
            if missing := missing_arguments(value, registry.FUNCTIONS[value]):
                gaps.setdefault(tuple(missing), []).append(qualified)
        if names:
            yield f"## Functions of `{module}`\n\n{listed(names)}"

    names = [name for name in sorted(registry.METHODS) if not name.startswith("_")]
    yield f"## Methods of `ndarray`\n\n{listed(names)}"
    yield "## Ufuncs\n\nAll take `out`, `where`, `dtype`, `casting` and `order`.\n"
    yield table(("Methods", "Ufuncs"), ufuncs)
    yield "## Arguments that are refused\n"
    yield table(("Arguments", "Functions"), gaps)


def table(heads: tuple[str, str], rows: dict[tuple[str, ...], list[str]]) -> str:
    lines = [f"| {' | '.join(heads)} |", "|---|---|"]
    for key, names in sorted(rows.items()):
        cells = (" ".join(f"`{name}`" for name in each) or "none" for each in (key, names))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.write("\n".join(sections()))
