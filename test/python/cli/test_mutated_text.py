"""The commands work on a mutated .mlir file, or end with a message that blames the file."""

import random
import re

import pytest
from commands import attempt
from ir_mutations import LIT_TESTS, SEEDS, functions_in, mutants

from downhaul.errors import OUR_FAULT

GRAPHS = {
    file.stem: texts
    for file in LIT_TESTS
    if (texts := [x for x in functions_in(file.read_text()) if not re.search("dhk|llvm|math", x)])
}
COMMANDS = [
    "inspect m.mlir --table",
    "compile m.mlir --emit asm --arch x86-64-v3",
    "compile m.mlir --emit ptx --target cuda --arch sm_90",
    "compile m.mlir -o m.so",
]


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("seed", SEEDS)
def test_commands(tmp_path, monkeypatch, name, seed):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(f"{name} {seed}")
    texts = [re.sub(r'"sym_name" = "\w+"', '"sym_name" = "main"', x, count=1) for x in GRAPHS[name]]
    for text in mutants(texts, rng, 4):
        (tmp_path / "m.mlir").write_text(text, "utf-8")
        status, _, error = attempt(rng.choice(COMMANDS))
        assert status == 0 or (status == 1 and "error: " in error), text
        assert OUR_FAULT not in error, text
