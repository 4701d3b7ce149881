"""The manual's examples run, and what it points to exists."""

import re
import sys
import types

import manual
import pytest
from manual import PAGES, ROOT

_LINK = re.compile(r"\]\(([^)#\s]*)(?:#([^)]*))?\)")
_SOURCE_PATH = re.compile(
    r"(?<![\w/.-])(?:benchmarks|examples|include|lib|python|test|tools)/[\w./-]*[\w/](?![\w*{/-])"
)


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [*filter(manual.has_examples, PAGES)], ids=name_of)
def test_examples(page, tmp_path, monkeypatch):
    if 'target="cuda"' in "".join(block.text for block in manual.blocks_of(page)):
        monkeypatch.syspath_prepend(ROOT / "test/python/gpu")
        import simulator  # noqa: F401
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    manual.run_examples(page, vars(script))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "assert False"),
        ("pycon", ">>> 1 + 1\n3"),
        ("console", "$ false"),
        ("console", "$ echo 2\n3"),
        ("mlir", "dh.nothing"),
    ],
)
def test_a_wrong_example_fails(language, text, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(AssertionError):
        manual.run_examples(page, {})


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", manual.prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in _LINK.findall(re.sub("`[^`]*`", "", manual.prose_of(page))):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_named_sources_exist():
    named = {(page.name, path) for page in PAGES for path in _SOURCE_PATH.findall(page.read_text())}
    assert len(named) > 30
    assert not [(page, path) for page, path in named if not (ROOT / path).exists()]


def test_the_readme_lists_every_page():
    listed = {ROOT / file for file, _ in _LINK.findall(PAGES[0].read_text())}
    assert not set(PAGES[1:]) - listed
