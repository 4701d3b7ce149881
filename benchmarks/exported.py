"""Exports pretrained models, and checks the saved programs against eager."""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from pretrained import GPT2, RESNET, compiled, difference, load

import downhaul as dh

ATTENTION = "transformer.h.5.attn"

WITHOUT_TORCH = """
import re, sys
import numpy as np, downhaul as dh

def private_megabytes():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

path, inputs, outputs = sys.argv[1:]
before = private_megabytes()
program = dh.load(path)
np.save(outputs, program(np.load(inputs), **{options}).logits)
assert "torch" not in sys.modules
print(private_megabytes() - before)
"""


def reloaded(model: Any, example: Any, other: Any, options: dict[str, Any], **how: Any) -> Any:
    """Exports with one batch size, and calls with another in a process that has no torch."""
    start = time.perf_counter()
    program = dh.export(model, (example,), options, dynamic=True, **how)
    print(f"  exported in {time.perf_counter() - start:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        path, inputs, outputs = (Path(folder, x) for x in ("model.dhp", "in.npy", "out.npy"))
        program.save(path)
        np.save(inputs, other)
        script = WITHOUT_TORCH.format(options=options)
        command: list[Any] = [sys.executable, "-c", script, path, inputs, outputs]
        private = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        closeness = difference(torch.from_numpy(np.load(outputs)), model(other, **options).logits)
        print(f"  loaded without torch, at {tuple(other.shape)}: {closeness}")
        print(f"  {path.stat().st_size >> 20} MB file, {private.strip()} MB of private memory")
    return program


def race(model: Any, program: Any, given: Any, options: dict[str, Any]) -> None:
    calls: list[Callable[[], Any]] = [
        lambda f=f: f(given, **options)  # type: ignore[misc]
        for f in (program, compiled(model))
    ]
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(6)]
    ours, backend = 1e3 * np.min(rounds, axis=0)
    print(f"  {ours:.0f} ms a call, and {backend:.0f} ms with the torch.compile backend")


def gpt2(is_timed: bool) -> None:
    model, options = load(*GPT2), {"use_cache": False}
    example, ids = torch.randint(50257, (1, 8)), torch.randint(50257, (3, 11))
    program = reloaded(model, example, ids, options, preserve=[ATTENTION])
    if is_timed:
        race(model, program, ids, options)

    attention, calls = model.get_submodule(ATTENTION), []
    with attention.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        model(ids, **options)
    args, kwargs = calls[0]
    alone = program.submodule(ATTENTION)(*args, **kwargs)[0]
    print(f"  {ATTENTION} alone: {difference(alone, attention(*args, **kwargs)[0])}")

    other = model.get_submodule("transformer.h.2.attn")
    replaced = program.replace(ATTENTION, other)(ids, **options).logits
    model.set_submodule(ATTENTION, other)
    print(f"  {ATTENTION} replaced: {difference(replaced, model(ids, **options).logits)}")


def resnet(is_timed: bool) -> None:
    model = load(*RESNET)
    images = torch.randn(3, 3, 224, 224)
    program = reloaded(model, images[:1], images, {})
    if is_timed:
        race(model, program, images, {})


CHECKS = {"gpt2": gpt2, "resnet": resnet}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--time", action="store_true", help="beside the torch.compile backend")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in options.models:
        print(f"{name}:", flush=True)
        CHECKS[name](options.time)


if __name__ == "__main__":
    main()
