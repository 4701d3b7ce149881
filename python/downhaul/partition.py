"""Ways to cut a joint graph into a forward and a backward one, for `dh.aot_autograd`."""

from downhaul.runtime.graph import Graph

__all__ = ["min_cut", "save_all"]


def min_cut(joint: Graph) -> tuple[Graph, Graph]:
    """Keeps the fewest bytes for the backward graph, which computes cheap ops again."""
    return _partition(joint, "min_cut")


def save_all(joint: Graph) -> tuple[Graph, Graph]:
    """Keeps every value that the backward graph uses, so that nothing is computed twice."""
    return _partition(joint, "save_all")


def _partition(joint: Graph, strategy: str) -> tuple[Graph, Graph]:
    from downhaul.torch.calling import parts  # which imports torch

    return parts.partition(joint, strategy)
