"""Checks `dh.explain` on GPT-2: that its page opens quickly, and that its times add up.

The call is that of `dh.jit`, timed here before and after the explanation is made.
"""

import argparse
import shutil
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import decoding
import numpy as np
from playwright.sync_api import sync_playwright

import downhaul as dh

MOST_SECONDS_TO_OPEN = 3.0
MOST_DIFFERENCE = 0.1
CALLS = 10

type Case = tuple[Callable[..., Any], tuple[Any, ...]]


def of_example(count: int) -> Case:
    """Reads this many tokens into the end of a cache of 256."""
    model, _, cache, _ = decoding.arguments(256)
    return model.next_token, (np.arange(count), cache, 256 - count)


def of_transformers() -> Case:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    return (lambda ids: model(ids, use_cache=False).logits), (torch.arange(128)[None],)


CASES: dict[str, Callable[[], Case]] = {
    "token": partial(of_example, 1),
    "prompt": partial(of_example, 128),
    "transformers": of_transformers,
}


def seconds_to_open(page: Path) -> float:
    """From asking for the page until a frame has been painted with the source in it."""
    with sync_playwright() as playwright:
        path, offline = shutil.which("chromium"), "--host-resolver-rules=MAP * ~NOTFOUND"
        tab = playwright.chromium.launch(executable_path=path, args=[offline]).new_page()
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.locator("#source .row[data-origin]").first.wait_for()
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


def check(name: str, folder: Path | None) -> bool:
    function, args = CASES[name]()
    call = partial(dh.jit(function), *args)
    times = timeit.repeat(call, number=1, repeat=1 + CALLS)
    start = time.perf_counter()
    explanation = dh.explain(function, *args)
    making = time.perf_counter() - start
    seconds = min(times + timeit.repeat(call, number=1, repeat=CALLS))
    total = sum(kernel.seconds or 0 for kernel in explanation.kernels if kernel.name != "host")
    opening, size = seconds_to_open(explanation.path), explanation.path.stat().st_size
    if folder:
        shutil.copy(explanation.path, folder / f"{name}.html")
    explanation.path.unlink()
    print(
        f"{name}: a call takes {seconds * 1e3:.1f} ms, and {len(explanation.kernels) - 1} kernels "
        f"{total * 1e3:.1f} ms ({total / seconds - 1:+.1%}). The page of {size / 1e6:.1f} MB is "
        f"made in {making:.1f} s, and opens in {opening:.2f} s."
    )
    return abs(total / seconds - 1) <= MOST_DIFFERENCE and opening <= MOST_SECONDS_TO_OPEN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="(default: all)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the pages")
    options = parser.parse_args()
    if failed := [name for name in options.only or CASES if not check(name, options.keep)]:
        sys.exit(f"missed by {', '.join(failed)}")


if __name__ == "__main__":
    main()
