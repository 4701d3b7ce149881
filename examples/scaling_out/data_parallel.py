"""Trains a compiled model in two processes, and checks each gradient against one eager process."""

import copy
import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

PROCESSES, STEPS = 2, 5


def train(rank: int, meeting_place: str) -> None:
    dist.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=PROCESSES)
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 1))
    shared = torch.compile(DistributedDataParallel(copy.deepcopy(alone)), backend="downhaul")
    optimizer = torch.optim.SGD([*alone.parameters(), *shared.parameters()], lr=0.02)

    for step in range(STEPS):
        x = torch.randn(64, 32)
        y = x[:, :1] * x[:, 1:2]
        optimizer.zero_grad()
        nn.functional.mse_loss(
            shared(x.chunk(PROCESSES)[rank]), y.chunk(PROCESSES)[rank]
        ).backward()
        nn.functional.mse_loss(alone(x), y).backward()
        for ours, theirs in zip(shared.parameters(), alone.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
        optimizer.step()
        if rank == 0:
            print(f"Step {step}: the gradients equal those of one process on the whole batch")
    dist.destroy_process_group()


def main() -> None:
    # The processes talk over loopback, and share the cores.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ["OMP_NUM_THREADS"] = str(max(len(os.sched_getaffinity(0)) // PROCESSES, 1))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (f"file://{folder}/store",), PROCESSES)


if __name__ == "__main__":
    main()
