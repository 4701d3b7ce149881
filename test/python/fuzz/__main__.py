"""`./dev fuzz`."""

import argparse
import contextlib
import math
import os
import secrets
import sys
from pathlib import Path

from fuzz import ROOT, plans
from fuzz.campaign import Campaign
from fuzz.running.verdict import FAILED
from fuzz.running.worker import Worker


def main():
    parser = argparse.ArgumentParser(
        "./dev fuzz", description="Compares random programs with eager, until Ctrl-C or a limit."
    )
    add = parser.add_argument
    add("--seconds", type=float, default=math.inf, help="stop after this long")
    add("--programs", type=int, default=math.inf, help="stop when this many have been compared")
    add(
        "--seed", type=int, default=secrets.randbits(48), help="of the first program (default: new)"
    )
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="workers (default: cores)")
    add("--output", type=Path, default=ROOT / "build/fuzz", help="the folder for failing scripts")
    add("--no-shrink", action="store_true", help="report failing programs as they are")
    add("--show", action="store_true", help="only print the program of --seed")
    add("--replay", type=Path, nargs="+", metavar="SCRIPT", help="only check these scripts again")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    with contextlib.closing(Worker()) as worker:
        if options.show:
            print(worker.write(plans.plan_of(options.seed)).script())
            return True
        if options.replay:
            return FAILED not in [_replay(path, worker) for path in options.replay]
    print(f"Seed {options.seed}", flush=True)
    limits = options.programs, options.seconds
    return Campaign(options.seed, *limits, options.output, not options.no_shrink).run(options.jobs)


def _replay(path, worker):
    verdict = worker.check(path.read_text())
    print(f"{path}: {verdict.state} {verdict.kind}\n{verdict.details}".strip(), flush=True)
    return verdict.state


if __name__ == "__main__":
    sys.exit(not main())
