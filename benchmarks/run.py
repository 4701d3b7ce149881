"""Times Downhaul beside its peers, checks every result, and says which targets are met."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

import chart
import results
from report import NAMES, format_threads, tables
from results import Row
from rows import Job, measure
from sections import SECTIONS
from workers import ALL_CORES, Pool

CORES = len(ALL_CORES)


def make_parser() -> argparse.ArgumentParser:
    names = {each.name: None for section in SECTIONS.values() for each in section.workloads()}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    selection.add_argument(
        "--models",
        dest="sections",
        action="store_const",
        const=["inference", "training"],
        help="only the models",
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help="any of: %(choices)s",
    )
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=NAMES,
        default=[],
        help="a section with none of them keeps its own",
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        choices=[1, 2, 3],
        default=[1, 2, 3],
        help="1 is the main one",
    )
    parser.add_argument(
        "--threads",
        nargs="+",
        type=int,
        choices=range(1, CORES + 1),
        default=[1, CORES],
        metavar="COUNT",
        help="default: one, and all",
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=results.FOLDER / "results.jsonl",
        help="the file that each row is added to (default: build/benchmarks/results.jsonl)",
    )
    parser.add_argument("--report", action="store_true", help="measure nothing: print that file")
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also write a chart")
    return parser


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    for name in dict.fromkeys(options.sections):
        section = SECTIONS[name]
        possible = dict.fromkeys(section.peers + section.other_peers)
        peers = [peer for peer in possible if peer in options.peers] or [*section.peers]
        threads = sorted({*options.threads}, reverse=True)
        if section.measures in ("first calls", "growth"):
            threads = threads[:1]
        for workload in section.workloads():
            sizes = [*workload.sizes][: 1 if section.measures == "first calls" else None]
            for number, size in enumerate(sizes, 1):
                if workload.name in options.workloads and number in options.sizes:
                    yield Job(name, workload, size, threads, peers)


def measure_all(options: argparse.Namespace) -> Iterator[Row]:
    start = time.perf_counter()
    for _, its_jobs in groupby(jobs(options), lambda job: job.section):
        with closing(Pool()) as pool:
            for row in (row for job in its_jobs for row in measure(job, pool)):
                results.save(row, options.results)
                outcome = row.failure or (f"{row.best_ratio():.2f}x" if row.peers() else "done")
                what = f"{row.section}: {row.workload}, {row.size}, {format_threads(row.threads)}"
                print(f"{time.perf_counter() - start:4.0f} s  {what}: {outcome}", file=sys.stderr)
                yield row


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    try:
        rows = results.load(options.results) if options.report else [*measure_all(options)]
        if not rows:
            parser.error("that leaves no row")
        print("Each ratio is the peer's figure over Downhaul's: above 1, Downhaul is ahead.")
        for table in tables(rows, CORES):
            print(f"\n{table.as_markdown() if options.markdown else table.as_text()}")
        if options.chart:
            options.chart.write_text(chart.draw(rows))
    except OSError as error:
        parser.error(str(error))
    sys.exit(any(row.failure for row in rows))


if __name__ == "__main__":
    main()
