"""`Executable.save_library`."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from downhaul import _native
from downhaul._native import StepKind
from downhaul.errors import UnsupportedError
from downhaul.libraries import header, linker
from downhaul.libraries.captured import Captured
from downhaul.libraries.cases import merged
from downhaul.libraries.guards import Fixed, Guards
from downhaul.libraries.loader import ABI_VERSION
from downhaul.libraries.parameters import Given, Parameter
from downhaul.libraries.plan import Layout, Operation, Plan, Refusal, View
from downhaul.libraries.results import Results
from downhaul.libraries.views import Views
from downhaul.locating import locate
from downhaul.numpy import counter_draws
from downhaul.runtime.target import Target
from downhaul.tracing.capture.tracer import TracedCall
from downhaul.tracing.messages import prints_in


class Case(NamedTuple):
    code: _native.Code
    traced: TracedCall


def save_library(
    path: str | os.PathLike[str], cases: list[Case], name: str, target: Target
) -> None:
    """A call goes to the first case that holds for it. All share what is captured."""
    library = Path(path)
    if library.suffix == ".h" or not library.name or os.fspath(path).endswith("/"):
        raise ValueError(f"a library needs a file name such as 'model.so', not {os.fspath(path)!r}")
    try:
        guards = [_sort_guards(case.traced) for case in cases]
        captured = Captured(array for each in guards for array in each.captured)
        translated = [
            _translate(case, each, captured, target)
            for case, each in zip(cases, guards, strict=True)
        ]
        description = merged([each for _, each in translated])
    except Refusal as refusal:
        raise locate(UnsupportedError(f"{name} cannot be saved as a library: {refusal}")) from None
    prefix = symbol_prefix(library.stem)
    signature = {
        **{"abi": ABI_VERSION, "prefix": prefix, "function": name},
        **{"target": target.name, "arch": target.arch, **description},
    }
    # Only now is it known which regions are written.
    plans = [plan._replace(regions=captured.regions()) for plan, _ in translated]
    contents = linker.Contents(
        [case.code.objects for case in cases],
        [plan.encode() for plan in plans],
        json.dumps(signature),
        captured,
        target.is_cuda,
    )
    linker.link(library, prefix, contents, header.write(signature, plans[0]))


def symbol_prefix(stem: str) -> str:
    """A C identifier. What is not ASCII is spelled out, so that such names stay apart."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):04x}" for each in stem)
    word = re.sub(r"\W", "_", spelled)
    return word if word[0].isalpha() else f"lib{word}"


def _sort_guards(traced: TracedCall) -> Guards:
    program = traced.program
    if draws := [step.condition for step in program.prologue if step.kind is StepKind.CALL]:
        raise Refusal(
            f"{next(filter(None, draws))} needs Python at each call; use dh.random, or pass the "
            "random numbers in"
        )
    if prints_in(traced.module.module.operation):
        raise Refusal("print needs Python at each call; return the values instead")
    return Guards(program)


def _translate(
    case: Case, guards: Guards, captured: Captured, target: Target
) -> tuple[Plan, dict[str, Any]]:
    code, traced = case
    program, views = traced.program, Views(guards, captured)
    parameters = guards.parameters()
    inputs = _inputs(traced, guards, views)
    if len(program.inputs) > len(inputs):
        parameters.append(_random_state())
        inputs.append(views.of_array(parameters[-1], is_written=True))
    for number, given in enumerate(parameters):
        assert given.parameter is not None
        given.parameter.index.number = number
    results = Results(program, guards, views)

    plan = Plan(
        is_cuda=target.is_cuda,
        cpu_features=code.cpu_features,
        draw_count=max(program.draw_count, 0),
        constants=guards.registers.finish(),
        parameters=[given.for_plan() for given in parameters],
        regions=[],
        instructions=guards.registers.instructions,
        inputs=inputs,
        blocks=results.blocks,
        results=results.views,
    )
    conditions = (x.text for x in plan.instructions if x.operation is Operation.GUARD_VALUE)
    python = {
        "positional": guards.signature[0],
        "keywords": guards.signature[1],
        "tests": guards.loader_tests(),
        "returns": results.nest,
    }
    return (
        plan,
        {
            "arguments": [given.for_signature() for given in parameters],
            "results": results.described,
            "conditions": list(dict.fromkeys(conditions)),
            "python": python,
        },
    )


def _inputs(traced: TracedCall, guards: Guards, views: Views) -> list[View]:
    inputs = []
    for argument in traced.module.inputs:
        slot, offset = traced.program.inputs[argument.index]
        value = guards.slots[slot]
        is_captured = isinstance(value, Fixed) and isinstance(value.value, np.ndarray)
        if not is_captured and not isinstance(value, Given):
            inputs.append(views.of_number(value, argument.dtype)._replace(is_read_only=True))
            continue
        view = views.of_array(value, argument.written)
        if base_size := traced.program.transfers[argument.index].base_size:
            view = views.part(view, Fixed(offset), [Fixed(base_size)], [Fixed(1)])
        inputs.append(view._replace(is_read_only=not argument.written))
    return inputs


def _random_state() -> Given:
    """An argument, so that each caller has a stream of its own."""
    state = counter_draws.STATE
    parameter = Parameter(state.dtype, "random state", Layout.ROW_MAJOR, [*state.shape], [], True)
    return Given("the random state", (), (), parameter=parameter)
