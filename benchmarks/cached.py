"""Times the first calls of GPT-2 in a process with an empty disk cache, and in the next one."""

import argparse
import contextlib
import io
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from workloads import example

import downhaul as dh

MODEL = "openai-community/gpt2"
MOST_SECONDS = 1.0

type Calls = Callable[[], Any]


def numpy_example() -> Calls:
    gpt2 = example("gpt2")
    model = gpt2.GPT2(gpt2.find_model(MODEL))
    step = dh.jit(model.next_token)
    return lambda: [*islice(gpt2.generate(model, step, [464, 29996, 17788, 262], 40), 2)]


def torch_model() -> Calls:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).requires_grad_(False)
    tokens, compiled = torch.arange(32)[None], dh.jit(model)
    # The weights are mapped, and their first use reads them.
    model(tokens, use_cache=False)
    return lambda: compiled(tokens, use_cache=False).logits.argmax(-1).tolist()


MODELS = {"numpy": numpy_example, "torch": torch_model}


def first_calls(name: str) -> tuple[Any, float, float, dict[str, int]]:
    """The result, the seconds inside and outside tracing, and the counters."""
    calls = MODELS[name]()
    os.environ["DOWNHAUL_LOG"] = "1"
    with contextlib.redirect_stderr(io.StringIO()) as log:
        start = time.perf_counter()
        result = calls()
        seconds = time.perf_counter() - start
    tracing = sum(map(float, re.findall(r": traced .* in ([\d.]+) ms", log.getvalue()))) / 1e3
    return result, tracing, seconds - tracing, dh.stats()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["DOWNHAUL_CACHE_DIR"] = folder
            results = []
            for state in ("empty", "filled"):
                with multiprocessing.get_context("spawn").Pool(1) as fresh:
                    result, tracing, rest, counts = fresh.apply(first_calls, (name,))
                results.append(result)
                print(
                    f"{name}, {state} cache: {tracing:.2f} s tracing and {rest:.2f} s outside it, "
                    f"{counts['compiles']} compiles, {counts['disk_hits']} disk hits"
                )
        if results[0] != results[1] or counts["compiles"] or rest >= MOST_SECONDS:
            sys.exit(f"it must give the same tokens, with no compile, in under {MOST_SECONDS} s")


if __name__ == "__main__":
    main()
