"""Places the boxes of an acyclic graph in layers, from top to bottom."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

type Point = tuple[float, float]

# The room that an edge takes where it passes a layer.
_EDGE_WIDTH = 2


class Layout(NamedTuple):
    width: float
    height: float
    # The top left corner of each box.
    corners: list[Point]
    # Pieces of edges, each from a point to a lower one, and whether it ends at a box.
    strokes: list[tuple[Point, Point, bool]]


def arrange(sizes: Sequence[Point], edges: Iterable[tuple[int, int]], gap: Point) -> Layout:
    """Each edge goes from a box to a later one. `gap` is between boxes, and between layers."""
    edges = sorted(set(edges))
    levels = _levels(len(sizes), edges)
    links = _through_waypoints(edges, levels)
    widths = [width for width, _ in sizes] + [_EDGE_WIDTH] * (len(levels) - len(sizes))
    layers: list[list[int]] = [[] for _ in range(max(levels, default=-1) + 1)]
    for box, level in enumerate(levels):
        layers[level].append(box)
    middles = _middles(layers, links, widths, gap[0])
    left = min((x - width / 2 for x, width in zip(middles, widths, strict=True)), default=0)
    middles = [x - left for x in middles]

    spans, y = [], 0.0
    for layer in layers:
        height = max((sizes[box][1] for box in layer if box < len(sizes)), default=0)
        spans.append((y, y + height))
        y += height + gap[1]
    corners = [
        (middles[box] - width / 2, spans[levels[box]][0]) for box, (width, _) in enumerate(sizes)
    ]

    strokes = []
    for box in dict.fromkeys(source for source, _ in links):
        top, bottom = spans[levels[box]]
        start = top + sizes[box][1] if box < len(sizes) else top
        if start < bottom:
            strokes.append(((middles[box], start), (middles[box], bottom), False))
    for source, target in links:
        start_at = middles[source], spans[levels[source]][1]
        # Edges into one box meet its top apart, each on the side that it comes from.
        reach = widths[target] / 2 - min(widths[target] / 2, 12)
        x = min(max(start_at[0], middles[target] - reach), middles[target] + reach)
        strokes.append((start_at, (x, spans[levels[target]][0]), target < len(sizes)))
    width = max((x + each / 2 for x, each in zip(middles, widths, strict=True)), default=0)
    return Layout(width, max(y - gap[1], 0), corners, strokes)


def _levels(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Each box lies just above its first user, so that weights lie beside their layer."""
    levels = [0] * count
    users: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        levels[target] = max(levels[target], levels[source] + 1)
        users[source].append(target)
    for box in reversed(range(count)):
        levels[box] = min((levels[user] - 1 for user in users[box]), default=levels[box])
    return levels


def _through_waypoints(
    edges: Sequence[tuple[int, int]], levels: list[int]
) -> list[tuple[int, int]]:
    """Cuts edges at each layer that they pass, and adds the cuts to `levels`.

    The edges from one box share their waypoints.
    """
    links = []
    trunks: dict[int, list[int]] = {}
    for source, target in edges:
        trunk = trunks.setdefault(source, [source])
        while levels[trunk[-1]] < levels[target] - 1:
            links.append((trunk[-1], len(levels)))
            levels.append(levels[trunk[-1]] + 1)
            trunk.append(len(levels) - 1)
        links.append((trunk[levels[target] - 1 - levels[source]], target))
    return links


def _middles(
    layers: list[list[int]], links: Sequence[tuple[int, int]], widths: Sequence[float], gap: float
) -> list[float]:
    """Sweeps up and down, and moves each box towards its neighbours in the layer before."""
    above: list[list[int]] = [[] for _ in widths]
    below: list[list[int]] = [[] for _ in widths]
    for source, target in links:
        below[source].append(target)
        above[target].append(source)
    middles = [0.0] * len(widths)
    up, down = (layers[::-1], below), (layers, above)
    for order, neighbours in up, down, up, down, up:
        for layer in order:
            for box in layer:
                if neighbours[box]:
                    middles[box] = fmean(middles[each] for each in neighbours[box])
            layer.sort(key=middles.__getitem__)
            _separate(layer, middles, widths, gap)
    return middles


def _separate(layer: list[int], middles: list[float], widths: Sequence[float], gap: float) -> None:
    """Moves boxes as little as keeps them apart: those that touch move as one, by their mean."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + (widths[left] + widths[right]) / 2 + gap)
    runs: list[tuple[float, int]] = []
    for box, offset in zip(layer, offsets, strict=False):
        start, count = middles[box] - offset, 1
        while runs and runs[-1][0] >= start:
            other, more = runs.pop()
            start, count = (start * count + other * more) / (count + more), count + more
        runs.append((start, count))
    starts = (start for start, count in runs for _ in range(count))
    for box, offset, start in zip(layer, offsets, starts, strict=False):
        middles[box] = start + offset
