"""Each way to compile a model under DistributedDataParallel gives one process's gradients.

Usage: ddp_cases.py FOLDER
"""

import copy
import os
import sys
from functools import partial

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import downhaul as dh
import downhaul.torch.backend

# Each layer fills a bucket of the least size.
WIDTH = 512

compiled = partial(torch.compile, backend="downhaul")


class Network(nn.Module):
    def __init__(self, has_spare=False):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.spare = nn.Linear(2, 2) if has_spare else None

    def forward(self, x):
        for layer in self.layers:
            x = torch.tanh(layer(x))
        return x


def inside(model):
    return DistributedDataParallel(compiled(model))


def in_buckets(model):
    """Dynamo cuts the graph where a bucket ends, so that reducing overlaps the backward pass."""
    return compiled(DistributedDataParallel(model, bucket_cap_mb=1))


def jitted(model):
    model.forward = dh.jit(model.forward)
    return DistributedDataParallel(model, find_unused_parameters=True)


def with_unused_parameters(model):
    return compiled(DistributedDataParallel(model, find_unused_parameters=True))


def check(wrap, rank):
    torch.manual_seed(0)
    torch.compiler.reset()
    alone = Network(has_spare=wrap in (jitted, with_unused_parameters))
    shared, before = wrap(copy.deepcopy(alone)), dh.stats()
    optimizer = torch.optim.SGD([*alone.parameters(), *shared.parameters()], lr=0.01)
    # After the first step, DistributedDataParallel makes its buckets again.
    for _ in range(3):
        optimizer.zero_grad()
        batches = torch.randn(2, 2, 4, WIDTH)
        with shared.no_sync():
            shared(batches[0, rank]).square().sum().backward()
        shared(batches[1, rank]).square().sum().backward()
        (alone(batches).square().sum() / 2).backward()
        for ours, theirs in zip(shared.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
        optimizer.step()
    assert dh.stats()["compiles"] > before["compiles"]
    if rank == 0:
        print(wrap.__name__, dh.stats()["ok"] - before["ok"], flush=True)


def work(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    for wrap in (inside, in_buckets, jitted, with_unused_parameters):
        check(wrap, rank)
    try:
        dh.jit(DistributedDataParallel(Network()))(torch.ones(4, WIDTH))
    except dh.UnsupportedError:
        print("refused\n" * (rank == 0), end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Forking spares each process the imports.
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method="fork")
