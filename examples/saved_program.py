"""Exports a NumPy network, saves it, and takes the loaded program apart."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import downhaul as dh

rng = np.random.default_rng(0)
weights = {"hidden": rng.normal(size=(8, 16)), "output": rng.normal(size=(16, 3))}


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


def network(x: Any) -> Any:
    hidden = dh.boundary("activation", relu)(x @ weights["hidden"])
    return hidden @ weights["output"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.dhp")
        dh.export(network, (np.zeros((1, 8)),), dynamic=True).save(path)
        program = dh.load(path)
    print(program)
    print(program.submodule("activation"))

    x = rng.normal(size=(5, 8))
    np.testing.assert_allclose(program(x), network(x))
    smooth = program.replace("activation", np.tanh)
    np.testing.assert_allclose(smooth(x), np.tanh(x @ weights["hidden"]) @ weights["output"])
    print("both match NumPy")


if __name__ == "__main__":
    main()
