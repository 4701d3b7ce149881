"""The nodes with which Dynamo's graph enters and leaves blocks, such as that of `no_grad`."""

from collections.abc import Collection, Iterator, Sequence

from torch import fx

# The function that ends each kind of block. A transform of `torch.func` is one too.
_ENDS = {
    "_enter_autocast": "_exit_autocast",
    "_enter_dual_level": "_exit_dual_level",
    "_enter_inference_mode": "_exit_inference_mode",
    "_saved_tensors_hooks_disable": "_saved_tensors_hooks_enable",
    **{f"_{x}_increment_nesting": f"_{x}_decrement_nesting" for x in ("grad", "jvp", "vmap")},
}
# The same function begins and ends these.
_SWITCHES = ("_sdpa_kernel", "_set_fwd_grad_enabled", "_set_grad_enabled")


def is_boundary(node: fx.Node) -> bool:
    name = _name(node)
    return name in _ENDS or name in _ENDS.values() or name in _SWITCHES


def missed_ends(nodes: Sequence[fx.Node], done: Collection[fx.Node]) -> Iterator[fx.Node]:
    """What would have ended the blocks that were open when a node failed."""
    skipped: list[str] = []
    for node in (each for each in nodes if each not in done):
        name = _name(node)
        if name in _ENDS:
            skipped.append(_ENDS[name])
        elif name in skipped:
            skipped.remove(name)
        elif is_boundary(node) and all(each in done for each in node.all_input_nodes):
            yield node


def groups(nodes: Sequence[fx.Node]) -> Iterator[list[fx.Node]]:
    """Each node alone, but all of a transform together: its tensors mean nothing outside it."""
    group, depth = [], 0
    for node in nodes:
        group.append(node)
        name = _name(node)
        depth += name.endswith("_increment_nesting") - name.endswith("_decrement_nesting")
        if depth == 0:
            yield group
            group = []


def _name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "")
