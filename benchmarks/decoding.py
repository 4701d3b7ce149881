"""One token of `examples/gpt2.py`, at the last position of a full key/value cache."""

from functools import partial
from typing import Any

import numpy as np
from workloads import Workload, example, uniform


def arguments(length: int) -> list[Any]:
    gpt2 = example("gpt2")
    model = gpt2.GPT2(gpt2.find_model("openai-community/gpt2"))
    (cache,) = uniform(np.float32, model.new_cache(length).shape)()
    return [model, np.array([464]), cache, length - 1]


def step(model: Any, tokens: Any, cache: Any, start: int) -> Any:
    """The last layer's new entry in the cache shows errors that would not change the token."""
    return model.next_token(tokens, cache, start), cache[-1, :, :, -1].copy()


def bytes_read(model: Any, tokens: Any, cache: Any, start: int) -> int:
    weights = [weight for name, weight in model.weights.items() if is_read_whole(name)]
    return sum(array.nbytes for array in [*weights, cache])


def is_read_whole(name: str) -> bool:
    """The file also holds a causal mask for each layer."""
    return name != "wpe.weight" and not name.endswith(".attn.bias")


DECODING = Workload(
    "GPT-2 token",
    {str(length): partial(arguments, length) for length in (64, 1024, 333)},
    step,
    roundings=1000,
    work=bytes_read,
)
