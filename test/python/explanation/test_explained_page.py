"""The page of `dh.explain`, in headless Chromium."""

import itertools
import os
import shutil

import numpy as np
import pytest
from explained import explain, module_from
from playwright.sync_api import expect, sync_playwright

SOURCE = b"""\
import numpy as np

def length(x):
    return np.sqrt(x)

def f(x):
    ordered = np.sort(x)
    unused = np.cos(x)
    root = length(ordered)
    return root / 3
"""
MARKUP = "</script><script>document.title = 'run'</script><!-- <img src=x> \"' &amp; $table"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture(scope="module")
def shared_tab(browser):
    expect.set_options(timeout=30_000)
    return browser.new_page()


@pytest.fixture
def tab(shared_tab):
    """Its page must have no error, and ask for no other file."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url.endswith(".html") or problems.append(request.url),
    }
    shared_tab.set_viewport_size({"width": 1400, "height": 900})
    for event, listener in listeners.items():
        shared_tab.on(event, listener)
    yield shared_tab
    for event, listener in listeners.items():
        shared_tab.remove_listener(event, listener)
    assert not problems


@pytest.fixture(scope="module")
def explanation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    return explain(folder, module_from(folder / "small.py", SOURCE).f, np.ones(4096, np.float32))


@pytest.fixture
def page(tab, explanation):
    tab.goto(explanation.path.as_uri())
    return tab


def choose_line(page, text):
    page.locator("#source .row", has_text=text).click()


def lit(page, part):
    return "\n".join(page.locator(f"{part}.lit").all_text_contents())


def test_a_line_lights_what_it_became_at_each_stage(page):
    choose_line(page, "np.sqrt")
    assert "sqrt" in lit(page, "#kernels tr") and page.locator("#kernels tr.lit").count() == 1
    assert "sqrt" in lit(page, "#graph .op") and "div" not in lit(page, "#graph .op")
    stages = page.locator("#stages [role=tab]")
    names = ["input", "graph", "kernels", "vector", "llvm-dialect", "llvm", "asm"]
    assert stages.all_text_contents() == names
    for stage in stages.all():
        stage.click()
        text = lit(page, "#stages .row")
        assert "sqrt" in text and "div" not in text, stage.text_content()


def test_a_call_lights_what_its_callee_became(page):
    choose_line(page, "length(ordered)")
    assert "sqrt" in lit(page, "#graph .op") and "div" not in lit(page, "#graph .op")


def test_a_line_has_the_time_of_its_kernel(page):
    choose_line(page, "np.sqrt")
    share = page.locator("#kernels tr.lit .meter").first.text_content()
    assert page.locator("#source .lit").get_attribute("data-share") == share
    assert page.locator("#status").text_content().endswith(f"take {share} of the time.")


def test_a_line_that_became_nothing_says_so(page):
    choose_line(page, "np.cos")
    assert page.locator("#status").text_content().startswith("small.py:8 became no kernel")
    assert not lit(page, "#kernels tr") and not lit(page, "#graph .op")


def test_kernels_ops_and_instructions_lead_back_to_the_source(page):
    page.locator("#kernels tr", has_text="sqrt").click()
    assert "np.sqrt" in lit(page, "#source .row") and "root / 3" in lit(page, "#source .row")
    page.locator("#graph .op", has_text="div").click()
    assert lit(page, "#source .row").strip() == "return root / 3"
    page.get_by_role("tab", name="asm").click()
    page.keyboard.press("Escape")
    page.locator("#stages .row", has_text="sqrt").first.click()
    assert lit(page, "#source .row").strip() == "return np.sqrt(x)"


def test_the_keyboard_alone(page):
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert page.locator("#kernels tr.lit").count() == 1
    for _ in ("the file's tab", "widen", "the source"):
        page.keyboard.press("Tab")
    for text in ("np.sqrt", "np.sort"):
        page.keyboard.press("ArrowDown")
        assert text in lit(page, "#source .row")
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0


@pytest.mark.parametrize("width", [360, 900, 1400])
def test_the_parts_lie_apart_and_within_the_window(width, page):
    page.set_viewport_size({"width": width, "height": 700})
    boxes = page.locator("body > :is(header, section, p)").evaluate_all(
        "parts => parts.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 6
    assert all(box["width"] > 300 and box["right"] <= width for box in boxes)
    for first, second in itertools.combinations(boxes, 2):
        assert first["bottom"] <= second["top"] or first["right"] <= second["left"]


def test_a_pane_can_be_widened(page):
    widths = []
    for _ in range(2):
        page.locator("#stages").get_by_label("Widen").click()
        widths.append(page.locator("#stages").bounding_box()["width"])
    assert widths[0] > 1.5 * widths[1]


def test_the_end_of_a_long_stage_is_drawn_when_it_is_reached(page):
    page.get_by_role("tab", name="asm").click()
    last = page.locator("#stages .row", has_text=".note.GNU-stack").last
    page.locator("#stages .scroller").evaluate("each => each.scrollTo(0, each.scrollHeight)")
    expect(last).to_be_in_viewport()


def test_it_works_in_a_notebook(tab, explanation, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<meta charset=utf-8>{explanation._repr_html_()}")
    tab.goto(notebook.as_uri())
    frame = tab.frame_locator("iframe")
    choose_line(frame, "np.sqrt")
    assert "sqrt" in lit(frame, "#graph .op")


def test_markup_and_escape_codes_stay_text(tab, tmp_path):
    source = f"def f(d):\r\n    return -d[KEY]  # {MARKUP} \x1b[2J\u202e\r\nKEY = {MARKUP!r}\r\n"
    user = module_from(tmp_path / "<img src=x>\x1b[2J.py", source.encode())
    user.f.__qualname__ = f"{MARKUP}\x1b[2J"
    explanation = explain(tmp_path, user.f, {MARKUP: np.ones(4)})
    assert all(line.isprintable() for line in str(explanation).split("\n"))

    tab.goto(explanation.path.as_uri())
    choose_line(tab, "return")
    assert lit(tab, "#source .row") == f"    return -d[KEY]  # {MARKUP} \\x1b[2J\\u202e"
    assert tab.title().startswith(MARKUP)
    assert tab.locator("h1").text_content().startswith(MARKUP)
    assert tab.locator("#status").text_content().startswith("<img src=x>\\x1b[2J.py:2 became")
    assert (tab.locator("script").count(), tab.locator("img").count()) == (2, 0)


@pytest.mark.parametrize(
    ("name", "source", "shown"),
    [
        ("latin.py", b"# coding: latin-1\ndef f(x): return -x  # \xe9", "return -x  # é"),
        ("mark.py", b"\xef\xbb\xbf\x0c\ndef f(x):\treturn -x", "return -x"),
        (os.fsdecode(b"\xff.py"), b"\ndef f(x): return -x", "# (no source)"),
        ("deleted.py", b"\ndef f(x): return -x", "# (no source)"),
    ],
    ids=["latin-1", "byte order mark", "name not in UTF-8", "no file"],
)
def test_unusual_files(name, source, shown, tab, tmp_path):
    user = module_from(tmp_path / name, source)
    (tmp_path / "deleted.py").unlink(missing_ok=True)
    tab.goto(explain(tmp_path, user.f, np.ones(4)).path.as_uri())
    tab.locator("#graph .op", has_text="neg").click()
    assert lit(tab, "#source .row").endswith(shown)
    assert ".py:2 became kernel" in tab.locator("#status").text_content()


def test_a_page_with_no_kernels(tab, tmp_path):
    tab.goto(explain(tmp_path, len, np.ones(4)).path.as_uri())
    tab.locator("#kernels tr", has_text="host").click()
    assert tab.locator("#status").text_content().startswith("host comes from no line")
