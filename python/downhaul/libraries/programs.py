"""`Program.save_library`."""

import os

from downhaul.export.description import Function
from downhaul.export.program import Program
from downhaul.libraries.saving import Case, save_library
from downhaul.runtime import compiler
from downhaul.runtime.target import Target


def save_program(
    program: Program, path: str | os.PathLike[str], target: str, arch: str | None
) -> None:
    resolved = Target.resolve(target, arch)
    save_library(path, compile_cases(program, resolved), program.__name__, resolved)


def compile_cases(program: Program, target: Target) -> list[Case]:
    """One for each way of calling it that differs from the first in no more than its sizes."""
    cases = {}
    for function in program._entries:
        key = function.arguments, function.formulas, function.constraints
        if key not in cases and _interface(function) == _interface(program._entries[0]):
            description = program._description._replace(entries=(function.symbol,))
            graph = Program(program._module, description, program._weights).graph
            code = compiler.compile_module(graph._module, program.__name__, target)
            cases[key] = Case(code, graph._traced)
    return [*cases.values()]


def _interface(function: Function) -> object:
    leaves = (*function.arguments, *(result.leaf for result in function.results))
    kinds = [(leaf.form, leaf.dtype, len(leaf.shape)) for leaf in leaves]
    return function.parameters, function.returned, kinds
