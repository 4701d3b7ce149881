"""Two passes in Python: a rule that rewrites one op, and a walk over the whole module."""

from collections import Counter
from typing import Any

import numpy as np

import downhaul as dh
from downhaul.extend import ir


@dh.extend.rewrite("dh.log")
def cancel_exp(op: ir.Operation) -> ir.Value | None:
    """log(exp(x)) is x. Downhaul leaves it, since eager overflows there."""
    source = op.operands[0]
    if ir.OpResult.isinstance(source):
        producer = ir.OpResult(source).owner
        if producer.name == "dh.exp":
            return producer.operands[0]
    return None


def count_ops(module: ir.Operation) -> None:
    counts: Counter[str] = Counter()
    for function in module.regions[0].blocks[0]:
        counts.update(op.operation.name for op in function.regions[0].blocks[0])
    print(", ".join(f"{count} {name}" for name, count in counts.items() if name[:3] == "dh."))


def log_likelihood(logits: Any) -> Any:
    return np.sum(np.log(np.exp(logits)))


def main() -> None:
    logits = np.array([1000.0, -1.0])
    graph = dh.trace(log_likelihood, logits)
    improved = graph.run_passes(count_ops, cancel_exp, "dh-cse", count_ops)
    print(f"before: {graph.compile()(logits)}, after: {improved.compile()(logits)}")


if __name__ == "__main__":
    main()
