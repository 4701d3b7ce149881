"""A frozen program is changed and given new checksums. It is then refused, or is some program."""

import copy
import hashlib
import inspect
import json
import random
from contextlib import suppress

import ir_mutations
import pytest
from archives import GRAPH, MANIFEST, WEIGHTS, changed_bytes, members_of, pack
from frozen_calls import CALLS, FOLDER, ramp

import downhaul as dh
from downhaul import _native
from downhaul._mlir import ir
from downhaul.export import bytecode, files, formulas
from downhaul.export.tensors import CODES

_FORMULAS = sorted(formulas.FUNCTIONS)
_TEXTS = ["", "a b", "def", "\0", "\udc80", "0", "-1", "nan", "9" * 18, "__class__", "float32"]


def _places(value):
    """Each container of parsed JSON with each of its keys, and the field that this belongs to."""
    pending = [(value, "")]
    for parent, field in pending:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            name = key if isinstance(key, str) else f"{field}[]"
            yield parent, key, name
            if isinstance(parent[key], dict | list):
                pending.append((parent[key], name))


def _change_json(value, rng):
    places = [*_places(value)]
    field = rng.choice(sorted({name for _, _, name in places}))
    alike = [(parent, key) for parent, key, name in places if name == field]
    (parent, key), (other, other_key) = rng.choices(alike, k=2)
    old, model = parent[key], copy.deepcopy(other[other_key])
    match rng.randrange(5), old:
        case 0, _:
            del parent[key]
        case 1, _ if model != old:
            parent[key] = model
        case _, bool():
            parent[key] = not old
        case _, int():
            parent[key] = rng.choice([old + 1, old - 1, rng.choice(ir_mutations.NUMBERS)])
        case _, str():
            known = {"operation": _FORMULAS, "dtype": sorted(CODES)}
            parent[key] = rng.choice(known.get(field, _TEXTS))
        case _, dict():
            flag = rng.choice(["is_written", "is_omitted", "is_optional", "is_keyword"])
            old |= rng.choice([model if isinstance(model, dict) else {}, {flag: True}])
        case _, list():
            parent[key] = rng.choice([old[::-1], old + old[-1:], [*old, 1], []])
        case _:
            parent[key] = 1


def _change_manifest(members, rng):
    fields = json.loads(members[MANIFEST])
    for _ in range(rng.choice([1, 1, 2])):
        _change_json({"weights": fields["weights"], "program": fields["program"]}, rng)
    return {MANIFEST: json.dumps(fields)}


def _change_header(members, rng):
    data = members[WEIGHTS]
    end = 8 + int.from_bytes(data[:8], "little")
    header = {"header": json.loads(data[8:end])}
    _change_json(header, rng)
    text = json.dumps(header.get("header")).encode()
    return {WEIGHTS: len(text).to_bytes(8, "little") + text + data[end:]}


def _change_bytecode(members, rng):
    return {GRAPH: changed_bytes(members[GRAPH], rng)}


def _change_ops(members, rng):
    module = ir_mutations.read(ir_mutations.parse(members[GRAPH]).operation)
    while True:
        with suppress(ir.MLIRError):
            changed = ir_mutations.parse(ir_mutations.mutated(module, rng))
            return {GRAPH: _native.to_bytecode(changed.operation)}


CHANGES = {
    "manifest": _change_manifest,
    "header": _change_header,
    "bytecode": _change_bytecode,
    "ops": _change_ops,
}


def sealed(members):
    fields = json.loads(members[MANIFEST])
    fields["graph_sha256"] = hashlib.sha256(members[GRAPH]).hexdigest()
    return members | {MANIFEST: json.dumps(fields | {"manifest_sha256": files.checksum(fields)})}


def use(path, name):
    try:
        program = dh.load(path)
    except dh.FormatError:
        return
    for each in (program, *map(program.submodule, program.submodules)):
        assert each.__name__ in repr(each) and "->" in each.signature
        assert all(each.constraints) and inspect.signature(each) is not None
    # A sound program may not take these arguments, may raise, or may loop for ever.
    with suppress(dh.Error):
        assert program.graph.table()
        if bytecode.op_names(program._module.operation) & {"dh.for", "dh.while"}:
            program.graph.compile()
            return
        args, kwargs = CALLS[name]()[0]
        with suppress(ArithmeticError, IndexError, MemoryError, ValueError):
            program(*args, **kwargs)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("part", CHANGES)
@pytest.mark.parametrize("seed", ir_mutations.SEEDS)
def test_mutants(tmp_path, monkeypatch, name, part, seed):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for reproducers
    rng, members = random.Random(f"{name} {part} {seed}"), members_of(FOLDER / f"{name}.dhp")
    use(pack(tmp_path / "m.dhp", sealed(members | CHANGES[part](members, rng))), name)


def refused(tmp_path, members, cause):
    with pytest.raises(dh.FormatError, match=cause):
        dh.load(pack(tmp_path / "m.dhp", sealed(members)))


def with_function(name, edit):
    members = members_of(FOLDER / f"{name}.dhp")
    fields = json.loads(members[MANIFEST])
    edit(fields["program"]["functions"][0])
    return members | {MANIFEST: json.dumps(fields)}


def with_graph(text):
    data = _native.to_bytecode(ir_mutations.parse(text).operation)
    return members_of(FOLDER / "control.dhp") | {GRAPH: data}


def test_a_location_that_holds_itself(tmp_path):
    members = with_graph('func.func private @main(tensor<2xf32>) loc("a"("b":1:1))')
    # A named location's code, and the numbers of its name and of what it holds.
    members[GRAPH] = members[GRAPH].replace(b"\x1d\x15\x17", b"\x1d\x15\x13")
    refused(tmp_path, members, "signal .* ended its reader")


def test_nesting_that_would_overflow_the_parsers_stack(tmp_path):
    refused(tmp_path, with_graph("module {" * 300 + "}" * 300), "nest more than 256 deep")


def test_draws_for_which_no_state_would_be_passed(tmp_path):
    refused(
        tmp_path, with_function("transforms", lambda x: x.update(draws=False)), "unlisted draws"
    )


def test_a_formula_that_would_not_end(tmp_path):
    def add_a_power(function):
        at, huge = len(function["formulas"]), {"type": "int", "text": "9" * 18}
        function["formulas"] += [
            {"operation": "constant", "constant": huge},
            {"operation": "pow", "operands": [at, at]},
        ]

    refused(tmp_path, with_function("nests", add_a_power), "more than 10,000 bits")


def test_an_example_that_the_program_would_not_take(tmp_path):
    members = with_function("control", lambda x: x.update(example_shapes=[[6]]))
    refused(tmp_path, members, "does not have its shape")


def test_a_parameter_that_is_named_as_a_keyword():
    program = dh.export(lambda x, **named: x + named["def"], (ramp(2),), {"def": ramp(2)})
    assert str(inspect.signature(program)) == "(x)"
