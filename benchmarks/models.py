"""Pretrained `transformers` models, and the engines that run them.

Each engine is compiled once, and follows `torch.set_num_threads` from then on.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from engines import Call, check_inductor
from results import FOLDER
from workloads import label

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    repository: str
    # The class of `transformers` that loads it.
    loader: str
    # By label, the main size first. Each takes the module `torch`.
    sizes: Mapping[str, Callable[[Any], Inputs]]
    trains: bool = False
    roundings: int = 1000


def tokens(batch: int, length: int, torch: Any) -> Inputs:
    """Sequences that are shorter and shorter, and padded to one length."""
    lengths = length - torch.arange(batch)[:, None] * (length // (2 * batch))
    return {
        "input_ids": torch.randint(1000, 30000, (batch, length)),
        "attention_mask": (torch.arange(length) < lengths).long(),
    }


def labelled_tokens(batch: int, length: int, torch: Any) -> Inputs:
    return {**tokens(batch, length, torch), "labels": (torch.arange(batch) + 1) // 2 % 2}


def images(batch: int, height: int, width: int, torch: Any) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, height, width)}


def sized(inputs: Callable[..., Inputs], *sizes: tuple[int, ...]) -> dict[str, Any]:
    return {label(size): partial(inputs, *size) for size in sizes}


INFERENCE = [
    Model(
        "GPT-2",
        "openai-community/gpt2",
        "AutoModelForCausalLM",
        sized(tokens, (1, 128), (1, 32), (1, 203)),
    ),
    Model(
        "MiniLM",
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        sized(tokens, (8, 128), (1, 32), (3, 77)),
    ),
    Model(
        "ResNet-50",
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        sized(images, (1, 224, 224), (4, 224, 224), (1, 201, 171)),
    ),
]
TRAINING = [
    Model(
        "DistilBERT training",
        "distilbert/distilbert-base-uncased",
        "AutoModelForSequenceClassification",
        sized(labelled_tokens, (4, 128), (2, 64), (3, 77)),
        trains=True,
    ),
]


def load(model: Model) -> Any:
    """Dropout is off in training too, so that results can be checked."""
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_grad_enabled(model.trains)
    module = getattr(transformers, model.loader).from_pretrained(model.repository)
    module.config.use_cache = False
    # The first call with labels would set this, and so the second would compile again.
    module.config.problem_type = "single_label_classification"
    return module


def make_inputs(model: Model, size: str) -> Inputs:
    import torch

    torch.manual_seed(0)
    return model.sizes[size](torch)


def training_step(module: Any, inputs: Inputs) -> Call:
    import torch

    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-5, fused=True)
    # The gradient of the first layer depends on all the others.
    witness = module.get_position_embeddings().weight

    def step() -> Any:
        optimizer.zero_grad()
        module(**inputs).loss.backward()
        optimizer.step()
        return witness.grad

    return step


def without_thread_guard(guards: list[Any]) -> list[bool]:
    return [guard.guard_type != "GLOBAL_STATE" for guard in guards]


def with_torch(model: Model, size: str, backend: str | None = None, freeze: str = "") -> Call:
    import torch

    module, inputs = load(model), make_inputs(model, size)
    if backend:
        torch.compiler.reset()
        options = {"guard_filter_fn": without_thread_guard, freeze: not model.trains}
        module = torch.compile(
            module, backend=backend, fullgraph=True, dynamic=False, options=options
        )
    return training_step(module, inputs) if model.trains else lambda: module(**inputs)[0]


def with_inductor(model: Model, size: str) -> Call:
    import torch._inductor.config

    check_inductor()
    # Dynamo reads this setting too, before the backend's options apply.
    torch._inductor.config.freezing = not model.trains
    torch._inductor.config.cpp.dynamic_threads = True
    return with_torch(model, size, "inductor", "freezing")


def exported(model: Model, size: str) -> Path:
    """An ONNX file with static sizes. It is kept for later runs."""
    import torch

    exporter = "-".join(map(version, ["torch", "transformers", "onnxscript"]))
    path = FOLDER / f"onnx-{exporter}" / f"{model.name}-{size}" / "model.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            inputs = make_inputs(model, size)
            torch.onnx.export(load(model), kwargs=inputs, f=Path(folder, path.name), verbose=False)
            path.parent.mkdir(parents=True, exist_ok=True)
            Path(folder).rename(path.parent)
    return path


def with_onnx(model: Model, size: str) -> Call:
    """The first call opens the exported file. The export itself is not timed."""
    import onnxruntime
    import torch

    path = exported(model, size)
    arrays = {name: tensor.numpy() for name, tensor in make_inputs(model, size).items()}

    @cache
    def session(threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Or the idle threads of one session would spin on the core of the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(path, options)

    return lambda: session(torch.get_num_threads()).run(None, arrays)[0]


MODEL_ENGINES: dict[str, Callable[[Model, str], Call]] = {
    "downhaul": partial(with_torch, backend="downhaul", freeze="freeze"),
    "torch": with_torch,
    "inductor": with_inductor,
    "onnx": with_onnx,
}

if __name__ == "__main__":
    for each in INFERENCE:
        for its_size in each.sizes:
            print(exported(each, its_size))
