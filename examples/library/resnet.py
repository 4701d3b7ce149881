"""Turns the pretrained ResNet-50 into a library, and checks a C program that calls it."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import ResNetForImageClassification

HERE = Path(__file__).resolve()
# Of the largest difference from eager, as a share of eager's largest logit.
TOLERANCE = 1e-4


def pretrained() -> Any:
    """The factory that `downhaul export` calls."""
    name = os.environ.get("RESNET_MODEL", "microsoft/resnet-50")
    return ResNetForImageClassification.from_pretrained(name).eval()


def run(*command: str) -> None:
    print("$", shlex.join(command), flush=True)
    subprocess.run(command, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the library and the program go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)

    example = "float32[2,3,224,224]"
    run(
        "downhaul",
        "export",
        f"{HERE}:pretrained",
        "--factory",
        example,
        "--dynamic",
        "-o",
        "resnet.dhp",
    )
    run("downhaul", "compile", "resnet.dhp", "-o", "resnet.so")
    run(
        "gcc",
        "-I.",
        str(HERE.with_suffix(".c")),
        "resnet.so",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "classify",
    )

    model = pretrained()
    for count in (1, 3):
        images = np.random.default_rng(count).normal(size=(count, 3, 224, 224)).astype(np.float32)
        command = ["./classify", str(count), "224"]
        output = subprocess.check_output(command, input=images.tobytes(), env={})
        logits = np.frombuffer(output, np.float32).reshape(count, -1)
        with torch.no_grad():
            expected = model(torch.from_numpy(images)).logits.numpy()
        share = np.abs(logits - expected).max() / np.abs(expected).max()
        if not share <= TOLERANCE:
            sys.exit(f"differs from eager by {share:.1e}, which is more than {TOLERANCE:.0e}")
        print(f"a batch of {count}: classes {logits.argmax(1)}, within {share:.1e} of eager")


if __name__ == "__main__":
    main()
