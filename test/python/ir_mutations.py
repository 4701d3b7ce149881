"""Changes IR at random: as a graph, which then often verifies, or as text, which seldom parses."""

import copy
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from downhaul._mlir import ir
from downhaul.tracing.builder import context

# The tests of mutants run once for each of these, which START:STOP replaces.
SEEDS = range(*map(int, os.environ.get("MUTATION_SEEDS", "0:1").split(":")))
LIT_TESTS = sorted(Path(__file__).parents[1].glob("[A-Z]*/*.mlir"))
SEPARATOR = "// -----\n"

ELEMENTS = ["i1", "i8", "i32", "i64", "ui8", "ui64", "f16", "bf16", "f32", "f64", "complex<f32>"]
ODD_TYPES = ["index", "i1", "i64", "f32", "!dh.tape", "tensor<*xf32>", "memref<?xf32>", "i7"]
NUMBERS = [0, 0, 1, 1, 2, 3, 5, 17, 64, 1000, -1, -2, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
# Ops of one family take the same operands.
FAMILIES = [
    [f"{dialect}.{name}" for name in names.split()]
    for dialect, names in [
        ("dh", "neg not abs exp sqrt tan popcount barrier stop_gradient tangent member stack real"),
        ("dh", "add sub mul div floordiv mod pow gcd max min and xor shl dual dot complex gather"),
        ("dh", "jvp vjp checkpoint functionalize while"),
        ("dh", "broadcast reshape"),
        ("arith", "addi subi muli divsi divui remsi floordivsi ceildivsi shli maxsi minui andi"),
    ]
]
_ELEMENT = re.compile(r"complex<f\d+>|(?<![a-wyzA-Z_])(?:u?i|b?f)\d+\b")
_NUMBER = re.compile(r"(?<![\w.%^#])-?\d+(?![\d.])|(?<=x)\d+(?=x)")
_SIZE = re.compile(r"(?<=[<x])(?:\d+|\?)x")
_TOKEN = re.compile(r"\s+|[%@#!^]?[\w.]+|.")
_ODD_TOKENS = [*'?*<>()[]{}-,:="', "0x", "1.5", "true", '"\\FF"', "é", "#a", "!a", *ODD_TYPES]


@dataclass(eq=False)
class Value:
    type: str


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list["Op"]


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, str]
    regions: list[list[Block]]
    successors: list[Block]


def parse(text):
    return ir.Module.parse(text, context())


def functions_in(text):
    """A module's text for each valid function, which comes first, with the symbols that it uses."""
    for part in text.split(SEPARATOR):
        with suppress(ir.MLIRError):
            ops = read(parse(part).operation).regions[0][0].ops
            texts = {op.attributes.get("sym_name", ""): written(op) for op in ops}
            for name, own in texts.items():
                used = [x for key, x in texts.items() if key != name and f"@{key[1:-1]}" in own]
                yield "".join([own, *used])


def mutants(texts, rng, count):
    modules = [*map(parse, rng.choices(texts, k=min(count, len(texts))))]
    graphs = [read(each.operation) for each in modules]
    for _ in range(count):
        is_text = rng.random() < 0.25
        yield _garbled(rng.choice(modules), rng) if is_text else mutated(rng.choice(graphs), rng)


def _garbled(module, rng):
    tokens = _TOKEN.findall(str(module))
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.choice([at for at, token in enumerate(tokens) if token.strip()])
        others = rng.choice([[""], [2 * tokens[at]], tokens, tokens, _ODD_TOKENS, NUMBERS])
        tokens[at] = str(rng.choice(others))
    return "".join(tokens)


def read(operation, known=None):
    """A copy in plain Python, which unlike MLIR's own may be as wrong as we like."""
    known = {} if known is None else known

    def values(each):
        return [known.setdefault(value, Value(str(value.type))) for value in each]

    blocks = [block for region in operation.regions for block in region.blocks]
    known |= {block: Block(values(block.arguments), []) for block in blocks}
    for block in blocks:
        known[block].ops += (read(each.operation, known) for each in block.operations)
    return Op(
        operation.name,
        values(operation.operands),
        values(operation.results),
        _attributes(operation),
        [[known[block] for block in region.blocks] for region in operation.regions],
        [known[block] for block in operation.successors],
    )


def _attributes(operation):
    if operation.name == "dh.constant":  # the bindings cannot give a complex literal
        return {"value": re.search("dense<.*", operation.get_asm(use_local_scope=True))[0]}
    named = map(operation.attributes.__getitem__, range(len(operation.attributes)))
    return {each.name: str(each.attr) for each in named}


def written(op, names=None):
    """In MLIR's generic form."""
    names = {} if names is None else names

    def listed(items, form):
        return ", ".join(form.format(names.setdefault(x, len(names)), x) for x in items)

    def block_text(block):
        label = f"{listed([block], '^b{}')}({listed(block.arguments, '%{}: {.type}')}):\n"
        return label + "".join(written(each, names) for each in block.ops)

    text = f"{listed(op.results, '%{}')} = " if op.results else ""
    text += f'"{op.name}"({listed(op.operands, "%{}")})'
    text += f"[{listed(op.successors, '^b{}')}]" if op.successors else ""
    regions = ["{\n" + "".join(map(block_text, region)) + "}" for region in op.regions]
    text += f" ({', '.join(regions)})" if regions else ""
    text += " {" + ", ".join(f'"{name}" = {x}' for name, x in op.attributes.items()) + "}"
    return f"{text} : ({listed(op.operands, '{1.type}')}) -> ({listed(op.results, '{1.type}')})\n"


def mutated(module, rng):
    """The text of a module after a few changes."""
    module = copy.deepcopy(module)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if sites := [*_sites(module, [])]:
            rng.choice(_CHANGES)(rng, *rng.choice(sites), [op for _, op, _ in sites])
    if rng.random() < 0.9:
        _match_signatures(module)
    return written(module)


def _sites(parent, outer):
    """Each op, with its block and the values that it may use."""
    is_isolated = not parent.name.startswith(("scf.", "dhk.loop", "dhk.chain"))
    for block in (block for region in parent.regions for block in region):
        visible = block.arguments + ([] if is_isolated else outer)
        for op in block.ops:
            yield block, op, visible
            yield from _sites(op, visible)
            visible = visible + op.results


def _match_signatures(module):
    for _, op, _ in _sites(module, []):
        if op.name == "func.func" and op.regions and op.regions[0] and op.regions[0][0].ops:
            given, returned = op.regions[0][0].arguments, op.regions[0][-1].ops[-1:]
            lists = given, [x for end in returned for x in end.operands]
            types = (", ".join(x.type for x in each) for each in lists)
            op.attributes["function_type"] = "({}) -> ({})".format(*types)


def _replace_one(rng, pattern, text, choices):
    if not (found := [*pattern.finditer(text)]):
        return text
    start, end = rng.choice(found).span()
    return f"{text[:start]}{rng.choice(choices)}{text[end:]}"


def _other_type(rng, text):
    match rng.randrange(8):
        case 0:
            return _replace_one(rng, _ELEMENT, text, ELEMENTS)
        case 1:
            return _replace_one(rng, _SIZE, text, [f"{abs(rng.choice(NUMBERS))}x", "", "1x1x"])
        case 2:
            return re.sub(r"<((\d+|\?)x)*", "<*x", text, count=1)
        case 3:
            is_tensor = text.startswith("tensor")
            return re.sub("tensor|!dh.array", "!dh.array" if is_tensor else "tensor", text)
        case 4:
            return rng.choice(ODD_TYPES)
    return _replace_one(rng, _SIZE, text, ["?x", "?x", "1x", "0x"])


def _values_of(op):
    blocks = [block for region in op.regions for block in region]
    return op.results + [value for block in blocks for value in block.arguments]


def _edit_everywhere(ops, edit):
    for op in ops:
        op.attributes = {name: edit(text) for name, text in op.attributes.items()}
        for value in _values_of(op):
            value.type = edit(value.type)


def _change_a_type(rng, block, op, visible, ops):
    for value in rng.sample(values := op.operands + _values_of(op), min(1, len(values))):
        value.type = _other_type(rng, value.type)


def _change_equal_types(rng, block, op, visible, ops):
    if values := op.operands + _values_of(op):
        old = rng.choice(values).type
        new = _other_type(rng, old)
        for value in (x for each in ops for x in _values_of(each) if x.type == old):
            value.type = new


def _change_equal_tokens(rng, block, op, visible, ops):
    pattern, choices = rng.choice([(_NUMBER, NUMBERS), (_ELEMENT, ELEMENTS)])
    texts = [*op.attributes.values(), *(x.type for x in op.operands + _values_of(op))]
    if found := pattern.findall(" ".join(texts)):
        old, new = rng.choice(found), str(rng.choice(choices)).removeprefix("-")
        _edit_everywhere(ops, lambda x: pattern.sub(lambda y: new if y[0] == old else y[0], x))


def _change_an_attribute(rng, block, op, visible, ops):
    op = rng.choice([each for each in ops if each.attributes] or [op])
    name = rng.choice([*op.attributes] or ["unknown"])
    other = rng.choice(ops).attributes
    match rng.randrange(8):
        case 0:
            op.attributes.pop(name, None)
        case 1:
            op.attributes |= {key: text for key, text in other.items() if key != "sym_name"}
        case 2:
            op.attributes[name] = rng.choice([*other.values(), "unit", "[]", "array<i64>", '""'])
        case _:
            op.attributes[name] = _replace_one(rng, _NUMBER, op.attributes.get(name, "0"), NUMBERS)


def _change_an_operand(rng, block, op, visible, ops):
    if op.operands and visible:
        at = rng.randrange(len(op.operands))
        alike = [x for x in visible if x.type == op.operands[at].type and x is not op.operands[at]]
        op.operands[at] = rng.choice(alike if alike and rng.random() < 0.8 else visible)


def _make_a_size_constant(rng, block, op, visible, ops):
    if sizes := [at for at, x in enumerate(op.operands) if x.type == "index"]:
        op.operands[rng.choice(sizes)] = size = Value("index")
        value = {"value": f"{rng.choice(NUMBERS)} : index"}
        block.ops.insert(block.ops.index(op), Op("arith.constant", [], [size], value, [], []))


def _change_a_count(rng, block, op, visible, ops):
    values = rng.choice([op.operands, op.operands, op.results, block.arguments])
    if values and rng.random() < 0.5:
        values.pop(rng.randrange(len(values)))
    elif visible:
        like = rng.choice(visible)
        values.append(like if values is op.operands else Value(like.type))


def _rename(rng, block, op, visible, ops):
    family = next((each for each in FAMILIES if op.name in each), [x.name for x in ops])
    op.name = rng.choice(family)


def _delete(rng, block, op, visible, ops):
    block.ops.remove(op)
    for result in op.results:
        alike = [x for x in visible if x.type == result.type]
        other = rng.choice(alike or op.operands or visible or [result])
        for user in ops:
            user.operands = [other if x is result else x for x in user.operands]


def _repeat(rng, block, op, visible, ops):
    """Puts a copy of this op, or of any other, before it. It may use the copy's results."""
    model = rng.choice([op, rng.choice(ops)])
    twin = copy.deepcopy(model)
    for at, operand in enumerate(twin.operands):
        alike = [x for x in visible if x.type == operand.type]
        twin.operands[at] = rng.choice(alike or visible or [operand])
    if "sym_name" in twin.attributes:
        twin.attributes["sym_name"] = '"twin"'
    block.ops.insert(block.ops.index(op), twin)
    made = {x.type: x for x in twin.results}
    op.operands = [rng.choice([x, made.get(x.type, x)]) for x in op.operands]


def _swap(rng, block, op, visible, ops):
    at = block.ops.index(op)
    block.ops[at - 1], block.ops[at] = op, block.ops[at - 1]


def _wrap(rng, block, op, visible, ops):
    """Moves an op into the region of a new one."""
    inner = copy.deepcopy(op)
    end = Op("dh.yield", inner.results, [], {}, [], [])
    op.regions = [[Block([*dict.fromkeys(inner.operands)], [inner, end])]]
    op.operands = [*dict.fromkeys(op.operands)]
    op.name = rng.choice(["dh.composite", "dh.jvp", "dh.vjp", "dh.checkpoint", "dh.functionalize"])
    op.attributes = {"name": '"wrapped"'} if op.name == "dh.composite" else {}


def _change_regions(rng, block, op, visible, ops):
    regions = rng.choice([each for each in ops if each.regions] or [op]).regions
    match rng.randrange(4) if regions else None:
        case 0:
            regions.append(regions.pop(0) if len(regions) > 1 else copy.deepcopy(regions[0]))
        case 1:
            regions[-1] = []
        case 2:
            regions[-1] += copy.deepcopy(regions[-1])
        case 3:
            regions[-1] = copy.deepcopy(regions[0])


_CHANGES = [
    *2 * [_change_a_type, _change_equal_types, _change_equal_tokens, _change_an_attribute],
    *2 * [_change_an_operand, _delete, _repeat],
    *[_make_a_size_constant, _change_a_count, _rename, _swap, _wrap, _change_regions],
]
