"""Files from earlier releases still open, and together they use all that a file can hold."""

import json
import re
import zipfile
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
from frozen_calls import CALLS, FOLDER, observe, ramp
from numpy.testing import assert_allclose, assert_array_equal

import downhaul as dh
from downhaul._mlir import ir
from downhaul.export import aliasing, constants, description, files, formulas, typed_json
from downhaul.export.tensors import CODES
from downhaul.export.weights import Weight

# A lit test keeps this page in step with the dialect.
REFERENCE = (Path(__file__).parents[3] / "docs" / "ops.md").read_text()
ADVICE = "no frozen file has {}; see 'Changing the format' in docs/format.md"


@pytest.mark.parametrize("name", CALLS)
def test_results(name):
    seen = observe(dh.load(FOLDER / f"{name}.dhp"), name)
    with np.load(FOLDER / f"{name}.npz") as expected:
        assert list(seen) == list(expected)
        for key, array in expected.items():
            if array.dtype.kind in "fc":
                tolerance = 50 * np.finfo(array.dtype).eps if name != "weights" else 0
                assert_allclose(seen[key], array, tolerance, tolerance, err_msg=key, strict=True)
            else:
                assert_array_equal(seen[key], array, key, strict=True)


def test_boundaries():
    x, program = ramp(4, 3), dh.load(FOLDER / "nests.dhp")
    assert program.submodules == ('outer/"scaled"', "shifted", "square")
    assert_allclose(program.submodule("shifted").replace("square", np.sin)(x), np.sin(x) + 1)


def test_each_file_is_called():
    assert {path.stem for path in FOLDER.iterdir()} == set(CALLS)


def test_every_op_attribute_and_type_is_frozen():
    found = set()

    def note(op):
        found.add(op.name)
        found.update(str(result.type).partition("<")[0] for result in op.results)
        for named in map(op.attributes.__getitem__, range(len(op.attributes))):
            found.add(f"{op.name} {named.name}")
            if op.name != "dh.constant" and isinstance(named.attr, ir.IntegerAttr):
                found.add(f"{named.name} = {named.attr.value}")
        return ir.WalkResult.ADVANCE

    for name in CALLS:
        dh.load(FOLDER / f"{name}.dhp")._module.operation.walk(note)
    wanted = _dialect()
    assert wanted > {"dh.add", "dh.scatter combiner", "predicate = 5", "!dh.tape"}
    assert wanted <= found, ADVICE.format(sorted(map(str, wanted - found)))


def _dialect():
    sections = dict(re.findall(r"^### `?([\w.]+)(.*?)(?=^##+ (?!\w+:)|\Z)", REFERENCE, re.M | re.S))
    wanted = {f"!dh.{name[:-4].lower()}" for name in sections if name.endswith("Type")}
    for op in (name for name in sections if name.startswith("dh.")):
        wanted.add(op)
        for name, kind in re.findall(r"<code>(\w+)</code></td><td>([\w:]+)Attr", sections[op]):
            cases = re.findall(r"\| `(\d+)` \|", sections.get(kind.rpartition(":")[2], ""))
            wanted |= {f"{op} {name}", *(f"{name} = {case}" for case in cases)}
    return wanted


def test_every_part_of_the_manifest_is_frozen():
    found = set()
    for name in CALLS:
        with zipfile.ZipFile(FOLDER / f"{name}.dhp") as archive:
            fields = json.loads(archive.read("manifest.json"))
        found.update(_features(typed_json.decode(files.Manifest, fields, name)))
    kinds = [x for x in vars(description).values() if isinstance(x, type)] + [Weight]
    wanted = {
        *(f"{kind.__name__}.{field}" for kind in kinds for field in getattr(kind, "_fields", ())),
        *(case for kind in kinds if issubclass(kind, Enum) for case in kind),
        *(f"Weight.dtype = {name}" for name in CODES),
        *(f"View.operation = {name}" for name in aliasing.VIEWS),
        *(f"Constant.type = {x}" for x in (*constants._PARSERS, "dtype", "numpy.int8", "object")),
        # Those of `math` and `cmath` have Python's names.
        *(f"Formula.operation = {name}" for name in formulas.FUNCTIONS if "." not in name),
    }
    assert wanted <= found, ADVICE.format(sorted(map(str, wanted - found)))


def _features(value):
    """Each field that has neither its default nor nothing, and its value if that is a name."""
    if isinstance(value, Enum):
        yield value
    for field in getattr(value, "_fields", ()):
        part = getattr(value, field)
        if part != value._field_defaults.get(field, ()):
            yield f"{type(value).__name__}.{field}"
        if isinstance(part, str):
            yield f"{type(value).__name__}.{field} = {part}"
    for part in value if isinstance(value, tuple) else ():
        yield from _features(part)
