"""The benchmark's checks and verdicts, on rows that are made up."""

import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
chart, report, results, rows, sections, targets = map(
    import_module, ["chart", "report", "results", "rows", "sections", "targets"]
)
CORES = 4


def winning_rows():
    """Every row of the benchmark, with all others four times as slow and as large."""
    made = []
    for name, section in sections.SECTIONS.items():
        others = [*section.peers, *filter(None, [section.yardstick])]
        for workload in section.workloads():
            for size in workload.sizes:
                for threads in 1, CORES:
                    made.append(results.Row(name, workload.name, size, threads))
                    for quantity in "run", "first call", "memory":
                        made[-1].add(quantity, "downhaul", 1)
                        for engine in others:
                            made[-1].add(quantity, engine, 4)
    return made


def verdicts(made):
    """Those that are no pass."""
    found = {each.measure: targets.assess(each, made, CORES)[-1] for each in targets.TARGETS}
    return {measure: verdict for measure, verdict in found.items() if verdict != "pass"}


@pytest.mark.parametrize(
    ("section", "threads", "quantity", "ours", "missed"),
    [
        ("derivatives", 1, "run", 4.3, "Kernels and gradients"),
        ("inference", CORES, "run", 4.1, "Inference"),
        ("decoding", 1, "run", 4.8, "GPT-2 token by token"),
        ("training", 1, "run", 3.4, "Training step"),
        ("matmul", CORES, "run", 4.8, "Large matmul"),
        ("shapes", 1, "run", 4.1, "Other matrix products"),
        ("growth", CORES, "memory", 12.1, "Compiling ten times"),
        ("loops", 1, "run", 4.1, "Python loops, against NumPy"),
    ],
)
def test_one_bad_row_is_a_miss(section, threads, quantity, ours, missed):
    made = winning_rows()
    assert verdicts(made) == {}
    row = [each for each in made if (each.section, each.threads) == (section, threads)][-1]
    row.samples[quantity]["downhaul"] = [ours]
    ((measure, verdict),) = verdicts(made).items()
    assert measure.startswith(missed)
    assert verdict == "miss"


def test_a_pass_needs_every_row_and_peer():
    made = winning_rows()
    del made[0].samples["run"]["jax"]
    assert [*verdicts(made).values()] == ["incomplete"]
    made[0].failure = "downhaul: wrong"
    assert [*verdicts(made).values()] == ["miss, in part"]
    assert [*verdicts([]).values()] == ["not measured"] * len(targets.TARGETS)


def test_a_report_is_made_from_the_latest_rows_of_a_file(tmp_path):
    made, path = winning_rows(), tmp_path / "results.jsonl"
    loss = results.Row("kernels", "softmax", "333x197", 1, {"run": {"downhaul": [2], "jax": [1]}})
    for row in [*made, loss]:
        results.save(row, path)
    loaded = results.load(path)
    assert len(loaded) == len(made)
    text = "\n".join(table.as_markdown() for table in report.tables(loaded, CORES))
    assert "| softmax | 333x197 | 2.00 s |  |  |  | 0.50 | 0.50 |" in text
    colours = [each.get("stroke") for each in ElementTree.fromstring(chart.draw(loaded))]
    assert colours.count(chart.BEHIND) == 1


def test_wrong_results_are_refused():
    right = [np.ones(3, np.float32), np.arange(3)]
    assert rows.compare([right[0] + 1e-6, right[1]], right, 100) == ""
    for first in right[0] + 1e-4, right[0] * np.nan, np.ones(3), right[0][:1]:
        assert rows.compare([first, right[1]], right, 100)
    assert rows.compare([right[0], right[1] * 2], right, 100) == "2 elements are wrong"
