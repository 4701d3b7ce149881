"""The picture of a `Graph`, and the layout of all pictures."""

import itertools
import random
from xml.etree import ElementTree

import numpy as np
import pytest

import downhaul as dh
from downhaul.explanation import drawing, layout


def labels_of(graph):
    root = ElementTree.fromstring(graph._repr_svg_())
    return [each.text for each in root.iterfind(".//{*}text[@class='name']")]


def test_it_shows_arguments_and_ops():
    graph = dh.trace(lambda x, w: np.tanh(x @ w).sum(), np.ones((2, 3)), np.ones((3, 4)))
    assert labels_of(graph) == ["x", "w", "dot", "tanh", "reduce add", "return"]


def test_an_op_says_how_it_compares_or_combines():
    graph = dh.trace(lambda x: x.max() == x, np.ones(3))
    assert labels_of(graph) == ["x", "reduce max", "compare eq", "return"]


def test_names_stay_text():
    key = "</text><b>&\x1b"
    assert labels_of(dh.trace(lambda d: -d[key], {key: np.ones(2)}))[0] == f"d[{key!r}]"


def test_a_long_graph_says_what_is_left_out():
    def long(x):
        for _ in [0] * (drawing.MOST_OPS + 9):
            x = np.sin(x)
        return x

    assert labels_of(dh.trace(long, np.ones(2)))[drawing.MOST_OPS :] == ["and 11 more ops"]


@pytest.mark.parametrize("seed", range(20))
def test_boxes_lie_apart_and_below_their_sources(seed):
    draw = random.Random(seed)
    sizes = [(draw.randint(10, 200), draw.randint(10, 90)) for _ in range(draw.randint(2, 40))]
    edges = [tuple(sorted(draw.sample(range(len(sizes)), 2))) for _ in range(seed * 3)]
    placed = layout.arrange(sizes, edges, (8, 8))
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(placed.corners, sizes, strict=True)]
    for left, top, right, bottom in boxes:
        assert min(left, top, placed.width - right, placed.height - bottom) > -1e-6
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert all(boxes[source][3] < boxes[target][1] for source, target in edges)
