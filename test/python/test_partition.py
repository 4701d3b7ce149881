"""--dh-partition keeps as few bytes as a search through all choices does."""

import itertools
import random

import pytest

from downhaul._mlir import ir, passmanager
from downhaul.tracing.builder import context

BYTES = {"f16": 2, "f32": 4, "f64": 8}


def random_joint(rng):
    """Its text, and for each value its dtype, its operands and whether it can be computed again."""
    lines, values = [], []

    def add(op, dtype, operands, is_cheap):
        lines.append(f"%v{len(values)} = {op}")
        values.append((dtype, operands, is_cheap))
        return len(values) - 1

    def converted(source, dtype):
        kinds = f"tensor<4x{values[source][0]}> -> tensor<4x{dtype}>"
        return add(f"dh.convert %v{source} to {dtype} : {kinds}", dtype, [source], True)

    lines.append("%v0 = dh.cumulative add %x axis 0 : tensor<4xf64> -> tensor<4xf64>")
    values.append(("f64", [], False))
    while len(values) < 10:
        a, b = rng.choices(range(len(values)), k=2)
        dtype, choice = values[a][0], rng.random()
        kind = f"tensor<4x{dtype}>"
        if choice < 0.3:
            add(f"dh.cumulative add %v{a} axis 0 : {kind} -> {kind}", dtype, [a], False)
        elif choice < 0.8 and values[b][0] == dtype:
            add(f"dh.mul %v{a}, %v{b} : {kind}", dtype, [a, b], True)
        else:
            converted(a, rng.choice(list(BYTES)))
    needed = rng.sample(range(len(values)), 4)
    returned = [*range(len(values)), *needed]
    kinds = [f"tensor<4x{values[each][0]}>" for each in returned]
    results = [*kinds[: len(values)], *(f"{kind} {{dh.backward}}" for kind in kinds[len(values) :])]
    lines.append(f"return {', '.join(f'%v{each}' for each in returned)} : {', '.join(kinds)}")
    body = "\n".join(lines)
    return (
        f"func.func @main(%x: tensor<4xf64>) -> ({', '.join(results)}) {{{body}}}",
        values,
        needed,
    )


def fewest_bytes(values, needed):
    def suffices(kept):
        known = set(kept)
        for index, (_, operands, is_cheap) in enumerate(values):
            if is_cheap and known.issuperset(operands):
                known.add(index)
        return known.issuperset(needed)

    choices = (itertools.combinations(range(len(values)), count) for count in range(len(values)))
    enough = filter(suffices, itertools.chain.from_iterable(choices))
    return min(sum(BYTES[values[each][0]] for each in kept) for kept in enough)


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_is_minimal(seed):
    text, values, needed = random_joint(random.Random(seed))
    module = ir.Module.parse(text, context())
    passmanager.PassManager.parse("builtin.module(dh-partition)", context()).run(module.operation)
    kept = module.body.operations[1].regions[0].blocks[0].arguments
    kept_bytes = sum(BYTES[str(ir.ShapedType(each.type).element_type)] for each in kept)
    assert kept_bytes == fewest_bytes(values, needed)
