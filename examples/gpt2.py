"""GPT-2 in plain NumPy, with a key/value cache that is updated in place.

./dev run python examples/gpt2.py "The sail came down"
./dev run python examples/gpt2.py "The sail came down" --no-jit
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import downhaul as dh

Array = NDArray[Any]
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def gelu(x: Array) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def softmax(x: Array) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def load_weights(file: Path) -> dict[str, Array]:
    """Views of one array, which NumPy puts in huge pages. Memory is read faster from those."""
    stored = load_file(file)
    block = np.concatenate([weight.ravel() for weight in stored.values()], dtype=np.float32)
    parts = np.split(block, np.cumsum([weight.size for weight in stored.values()])[:-1])
    return {
        name.removeprefix("transformer."): part.reshape(weight.shape)
        for (name, weight), part in zip(stored.items(), parts, strict=True)
    }


class GPT2:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        self.layers: int = config["n_layer"]
        self.heads: int = config["n_head"]
        self.width: int = config["n_embd"]
        self.context: int = config["n_positions"]
        self.epsilon: float = config["layer_norm_epsilon"]
        self.weights = load_weights(folder / "model.safetensors")

    def new_cache(self, length: int) -> Array:
        """Keys and values, by layer, head and position."""
        shape = (self.layers, 2, self.heads, length, self.width // self.heads)
        return np.zeros(shape, np.float32)

    def linear(self, name: str, x: Array) -> Any:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: Array) -> Any:
        mean = x.mean(axis=-1, keepdims=True)
        x = (x - mean) / np.sqrt(x.var(axis=-1, keepdims=True) + self.epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, name: str, x: Array, cache: Array, start: int) -> Any:
        count = len(x)
        q, k, v = (
            part.reshape(count, self.heads, -1).transpose(1, 0, 2)
            for part in np.split(self.linear(f"{name}.c_attn", x), 3, axis=-1)
        )
        keys, values = cache
        keys[:, start : start + count] = k
        values[:, start : start + count] = v
        scores = q @ keys.transpose(0, 2, 1) / q.shape[-1] ** 0.5
        visible = np.arange(keys.shape[1]) <= start + np.arange(count)[:, None]
        mixed = softmax(np.where(visible, scores, -np.inf)) @ values
        return self.linear(f"{name}.c_proj", mixed.transpose(1, 0, 2).reshape(count, -1))

    def next_token(self, tokens: Array, cache: Array, start: int) -> Any:
        """Reads tokens from position `start` into the cache, and picks the likeliest next one."""
        x = self.weights["wte.weight"][tokens]
        x += self.weights["wpe.weight"][start : start + len(tokens)]
        for layer in range(self.layers):
            name = f"h.{layer}"
            x += self.attend(f"{name}.attn", self.norm(f"{name}.ln_1", x), cache[layer], start)
            hidden = gelu(self.linear(f"{name}.mlp.c_fc", self.norm(f"{name}.ln_2", x)))
            x += self.linear(f"{name}.mlp.c_proj", hidden)
        return np.argmax(self.weights["wte.weight"] @ self.norm("ln_f", x[-1]))


def generate(
    model: GPT2, step: Callable[[Array, Array, int], Any], prompt: list[int], count: int
) -> Iterator[int]:
    cache = model.new_cache(len(prompt) + count)
    tokens, start = prompt, 0
    for _ in range(count):
        token = int(step(np.array(tokens), cache, start))
        yield token
        tokens, start = [token], start + len(tokens)


def find_model(name: str) -> Path:
    folder = Path(name)
    if not folder.is_dir():
        try:
            folder = Path(snapshot_download(name, allow_patterns=FILES))
        except (OSError, ValueError) as error:
            sys.exit(f"{name} is no folder, and could not be fetched from the hub: {error}")
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        sys.exit(f"{name} has no {' and no '.join(missing)}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2, greedily.")
    parser.add_argument("prompt", nargs="?", default="The sailors lowered the sail and")
    parser.add_argument("--tokens", type=int, default=40, help="how many tokens to add")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--no-jit", action="store_true", help="run the same code on NumPy")
    options = parser.parse_args()

    folder = find_model(options.model)
    model = GPT2(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1:
        parser.error("the prompt and --tokens must each be at least one token")
    if len(prompt) + options.tokens > model.context:
        parser.error(f"{len(prompt)} + {options.tokens} tokens exceed the model's {model.context}")

    step = model.next_token if options.no_jit else dh.jit(model.next_token)
    began = time.perf_counter()
    # The prompt and a single token are two shapes, and each is compiled on its first call.
    list(islice(generate(model, step, prompt, options.tokens), 2))
    warmed = time.perf_counter()
    tokens = list(generate(model, step, prompt, options.tokens))
    speed = len(tokens) / (time.perf_counter() - warmed)

    print(tokenizer.decode(prompt + tokens, skip_special_tokens=False))
    print(f"\n{speed:.1f} tokens per second, after {warmed - began:.2f} s of warm-up")


if __name__ == "__main__":
    main()
