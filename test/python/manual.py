"""Reads the manual's pages, and runs their examples as a reader would.

A page's blocks share one folder and one namespace, and their language says what is done:

- `python` is run, and `pycon` is run and its output compared.
- `console` has commands after `$ `, which must succeed. Output that is shown is compared.
- `mlir` must verify.
- A block with `title="name"` is saved under that name instead.
- `sh` sets things up or takes minutes, and is not run.
"""

import doctest
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
_COMPARISON = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    title: str | None
    text: str


def blocks_of(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, found.start(3)), *found.groups())
        for found in _FENCE.finditer(text)
    ]


def prose_of(page):
    return _FENCE.sub("", page.read_text())


def has_examples(page):
    return any(block.language in _RUNNERS for block in blocks_of(page))


def run_examples(page, namespace):
    for block in blocks_of(page):
        if block.title:
            Path(block.title).write_text(block.text)
        elif block.language in _RUNNERS:
            _RUNNERS[block.language](block, namespace)


def _run_python(block, namespace):
    exec(compile("\n" * block.line + block.text, str(block.page), "exec"), namespace)


def _run_session(block, namespace):
    name = block.page.name
    session = doctest.DocTestParser().get_doctest(block.text, {}, name, name, block.line)
    session.globs = namespace
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=_COMPARISON)
    result = runner.run(session, out=report.append, clear_globs=False)
    assert result.attempted
    assert not result.failed, "".join(report)


def _run_commands(block, namespace):
    before, *steps = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
    assert not before, f"{block.page.name}:{block.line}: a console block starts with a command"
    for step in steps:
        command, _, shown = step.replace("\\\n", "").partition("\n")
        output = _output_of(["bash", "-euo", "pipefail", "-c", command])
        if shown.strip():
            assert doctest.OutputChecker().check_output(shown, output, _COMPARISON), output


def _verify(block, namespace):
    _output_of(["downhaul-opt"], block.text)


def _output_of(command, text=""):
    streams = {"input": text, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.run(command, text=True, timeout=240, **streams)
    assert process.returncode == 0, f"{command[-1]}\n{process.stdout}"
    return process.stdout


_RUNNERS = {"python": _run_python, "pycon": _run_session, "console": _run_commands, "mlir": _verify}
