"""Measures rows. The engines take turns, so that the machine's changes of pace fall on all."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from models import Model
from results import YARDSTICKS, Row
from sections import SECTIONS
from workers import ALL_CORES, Death, Failure, Pool, Worker, ask_all
from workloads import Workload

FEWEST_ROUNDS = 3
MOST_ROUNDS = 21
# A peer this many times slower than another decides nothing.
FAR_BEHIND = 2


@dataclass(frozen=True)
class Job:
    section: str
    workload: Workload | Model
    size: str
    # In falling order.
    thread_counts: list[int]
    peers: list[str]

    def row(self, threads: int) -> Row:
        return Row(self.section, self.workload.name, self.size, threads)

    @property
    def timed(self) -> list[str]:
        yardstick = SECTIONS[self.section].yardstick
        if yardstick == "forward" and not getattr(self.workload, "forward", None):
            yardstick = None
        return ["downhaul", *self.peers, *filter(None, [yardstick])]

    def workers(self, pool: Pool, threads: int) -> dict[str, Worker]:
        engines = [*self.timed, SECTIONS[self.section].reference]
        return {engine: pool.get(engine, threads) for engine in engines}

    def load(self, workers: list[Worker]) -> None:
        ask_all(workers, "load", self.section, self.workload.name, self.size)


def compare(results: list[Any], expected: list[Any], roundings: int) -> str:
    """Says what is wrong, if anything."""
    kinds = [[f"{x.dtype}{[*x.shape]}" for x in each] for each in (results, expected)]
    if kinds[0] != kinds[1]:
        return f"the result is {kinds[0]}, where {kinds[1]} is right"
    for result, right in zip(results, expected, strict=True):
        if right.dtype.kind in "fc":
            error = np.abs(result - right).max()
            tolerance = roundings * np.finfo(right.dtype).eps * np.abs(right).max()
            if not error <= tolerance:
                return f"an error of {error:.3g}, where {tolerance:.3g} is allowed"
        elif wrong := np.count_nonzero(result != right):
            return f"{wrong} elements are wrong"
    return ""


def check(job: Job, workers: dict[str, Worker]) -> None:
    reference = SECTIONS[job.section].reference
    expected = workers[reference].ask("take_result")
    for engine in workers.keys() - {reference, *YARDSTICKS}:
        if fault := compare(workers[engine].ask("take_result"), expected, job.workload.roundings):
            raise Failure(f"{engine}: {fault}")


def is_settled(job: Job, row: Row, peer: str, rounds: int) -> bool:
    """Whether more samples of a peer would change no verdict."""
    seconds = row.figure(peer)
    if rounds >= FEWEST_ROUNDS and seconds > FAR_BEHIND * min(map(row.figure, job.peers)):
        return True
    return seconds > SECTIONS[job.section].seconds and row.ratio(peer) > 2 * FAR_BEHIND


def take_samples(job: Job, workers: dict[str, Worker], row: Row) -> None:
    deadline = time.perf_counter() + SECTIONS[job.section].seconds
    engines = job.timed
    for rounds in range(1, MOST_ROUNDS + 1):
        for engine in engines:
            row.add("run", engine, workers[engine].ask("sample"))
        if rounds >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            return
        settled = [peer for peer in job.peers if is_settled(job, row, peer, rounds)]
        engines = [engine for engine in engines if engine not in settled]


def time_first_calls(job: Job, workers: dict[str, Worker], row: Row) -> None:
    for engine, worker in workers.items():
        seconds = worker.ask("call")
        if engine in job.timed:
            row.add("first call", engine, seconds)


def note_memory(job: Job, workers: dict[str, Worker], row: Row) -> None:
    for engine in job.timed:
        row.add("memory", engine, workers[engine].ask("memory"))


def measure_runs(job: Job, pool: Pool) -> Iterator[Row]:
    teams = {threads: job.workers(pool, threads) for threads in job.thread_counts}
    everyone = [worker for team in teams.values() for worker in team.values()]
    job.load(everyone)
    ask_all(everyone, "call")
    assert isinstance(job.workload, Workload)
    work = job.workload.work(*job.workload.sizes[job.size]()) if job.workload.work else 0
    for threads, workers in teams.items():
        row = job.row(threads)
        row.work = work
        check(job, workers)
        take_samples(job, workers, row)
        yield row


def measure_model(job: Job, pool: Pool) -> Iterator[Row]:
    """The main size gets fresh processes, and so has figures for its first call and its memory."""
    assert isinstance(job.workload, Model)
    is_main = job.size == next(iter(job.workload.sizes))
    if is_main:
        pool.close()
    workers = job.workers(pool, job.thread_counts[0])
    job.load([*workers.values()])
    for threads in job.thread_counts:
        row, is_first = job.row(threads), threads == job.thread_counts[0]
        ask_all(workers.values(), "set_cores", ALL_CORES[:threads])
        # Training has moved the weights by the time of the second row.
        if is_first or not job.workload.trains:
            if is_first and is_main:
                time_first_calls(job, workers, row)
            else:
                ask_all(workers.values(), "call")
            check(job, workers)
        take_samples(job, workers, row)
        if is_first and is_main:
            note_memory(job, workers, row)
        yield row


def first_call(job: Job, row: Row, after_another: bool = False) -> None:
    """In fresh processes. `after_another` leaves out what a process pays only once."""
    with closing(Pool()) as pool:
        workers = job.workers(pool, row.threads)
        if after_another:
            workers["downhaul"].ask("load", "kernels", "softmax", "333x197")
            workers["downhaul"].ask("call")
        job.load([*workers.values()])
        time_first_calls(job, workers, row)
        note_memory(job, workers, row)
        check(job, workers)


def measure_compiling(job: Job, pool: Pool) -> Iterator[Row]:
    row, is_growth = job.row(job.thread_counts[0]), SECTIONS[job.section].measures == "growth"
    for _ in range(FEWEST_ROUNDS if is_growth else 1):
        first_call(job, row, after_another=is_growth)
    yield row


def measure(job: Job, pool: Pool) -> Iterator[Row]:
    """After a failure, the job's remaining rows say what it was."""
    methods = {"runs": measure_runs, "models": measure_model}
    method = methods.get(SECTIONS[job.section].measures, measure_compiling)
    left = [*job.thread_counts]
    try:
        for row in method(job, pool):
            left.remove(row.threads)
            yield row
    except Failure as failure:
        if isinstance(failure, Death):
            pool.close()
        for row in map(job.row, left):
            row.failure = str(failure)
            yield row
