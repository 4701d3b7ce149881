"""Draws a graph's ops, and kernels with their ops inside, as SVG."""

import re
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from os.path import basename
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from downhaul.explanation.layout import Layout, Point, arrange
from downhaul.explanation.records import Node
from downhaul.runtime.wording import counted, printable

# What is past these is left out, and the picture says so.
MOST_OPS, MOST_OPS_IN_KERNEL, MOST_KERNELS = 300, 40, 400

# They would double a picture's size, and say nothing that the types do not.
_UNDRAWN = {"constant", "broadcast", "reshape"}
_LONGEST_LABEL = 24
# drawing.css sets a monospaced font of 11 pixels.
_LETTER, _OP_HEIGHT, _TITLE_HEIGHT, _PADDING = 6.7, 20, 24, 8


class Figure(NamedTuple):
    element: Element
    size: Point


class Box(NamedTuple):
    """A kernel at one site."""

    title: str
    remark: str
    # From 0 to 1, the length of the bar under its title.
    share: float
    origin: int
    # The nodes in it, with their origins.
    members: dict[int, int]
    # The positions of earlier boxes.
    predecessors: list[int]


def graph_as_svg(nodes: Sequence[Node]) -> str:
    figure = _ops(nodes, range(len(nodes)), MOST_OPS, lambda _: {})
    return tostring(_picture(figure), encoding="unicode")


def kernels_as_svg(nodes: Sequence[Node], boxes: Sequence[Box]) -> str:
    figures = [_kernel(nodes, box) for box in boxes[:MOST_KERNELS]]
    edges = [(x, at) for at, box in enumerate(boxes[:MOST_KERNELS]) for x in box.predecessors]
    figure = _joined(figures, edges, (18, 26))
    figure = _with_rest(figure, len(boxes) - len(figures), "more kernel")
    return tostring(_picture(figure), encoding="unicode")


def short_type(text: str) -> str:
    """`f32[3,?]` for `tensor<3x?xf32>`."""

    def shorten(match: re.Match[str]) -> str:
        sizes = match[1].rstrip("x").replace("x", ",")
        return f"{match[2]}[{sizes}]" if sizes else match[2]

    return re.sub(r"(?:tensor|!dh\.array)<((?:[\d?]+x)*)(\w+(?:<\w+>)?)>", shorten, text)


def _picture(figure: Figure) -> Element:
    width, height = (round(each + 2 * _PADDING) for each in figure.size)
    svg = Element("svg", {"class": "dh-graph"}, xmlns="http://www.w3.org/2000/svg", role="img")
    svg.attrib |= {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    SubElement(svg, "style").text = resources.files(__package__).joinpath("drawing.css").read_text()
    _rectangle(svg, "paper", (width, height))
    _place(svg, figure, (_PADDING, _PADDING))
    return svg


def _kernel(nodes: Sequence[Node], box: Box) -> Figure:
    inner = _ops(
        nodes, box.members, MOST_OPS_IN_KERNEL, lambda x: {"data-origin": str(box.members[x])}
    )
    title = printable(box.title)
    width = max(inner.size[0], (len(title) + len(box.remark) + 2) * _LETTER) + 2 * _PADDING
    size = width, _TITLE_HEIGHT + (inner.size[1] and inner.size[1] + 2 * _PADDING)
    group = Element("g", {"class": "kernel", "data-origin": str(box.origin)})
    _rectangle(group, "frame", size)
    _rectangle(group, "bar", ((width - 2 * _PADDING) * box.share, 2), (_PADDING, _TITLE_HEIGHT - 3))
    _text(group, "title", title, (_PADDING, 16))
    _text(group, "remark", box.remark, (width - _PADDING, 16))
    _place(group, inner, ((width - inner.size[0]) / 2, _TITLE_HEIGHT + _PADDING))
    return Figure(group, size)


def _ops(
    nodes: Sequence[Node],
    members: Iterable[int],
    most: int,
    attributes_of: Callable[[int], dict[str, str]],
) -> Figure:
    """Edges pass through the nodes that are not drawn. An argument is drawn where it is used."""
    inside = dict.fromkeys(members)
    figures: list[Figure] = []
    edges: list[tuple[int, int]] = []
    sources: dict[int, set[int]] = {}
    left_out = 0

    def draw(number: int) -> set[int]:
        figures.append(_op(nodes[number], attributes_of(number)))
        return {len(figures) - 1}

    for number in inside:
        node = nodes[number]
        is_drawn = node.name not in _UNDRAWN and node.type not in ("index", "i1")
        if node.is_argument or len(figures) >= most:
            left_out += is_drawn and not node.is_argument
            continue
        for operand in node.operands:
            if operand in inside and operand not in sources and nodes[operand].is_argument:
                sources[operand] = draw(operand)
        sources[number] = {x for operand in node.operands for x in sources.get(operand, ())}
        if is_drawn:
            edges += ((source, len(figures)) for source in sources[number])
            sources[number] = draw(number)
        elif node.type in ("index", "i1"):
            sources[number] = set()
    return _with_rest(_joined(figures, edges, (8, 13)), left_out, "more op")


def _op(node: Node, attributes: dict[str, str]) -> Figure:
    name, kind = _clipped(printable(node.name)), _clipped(short_type(node.type))
    size = len(f"{name} {kind}".rstrip()) * _LETTER + 12, _OP_HEIGHT
    group = Element("g", {"class": "op argument" if node.is_argument else "op"} | attributes)
    place = "".join(f" at {basename(file)}:{line}" for file, line in node.stack[:1])
    SubElement(group, "title").text = printable(f"{node.name} {short_type(node.type)}{place}")
    _rectangle(group, "frame", size)
    _text(group, "name", name, (6, 14))
    _text(group, "remark", kind, (size[0] - 6, 14))
    return Figure(group, size)


def _joined(figures: Sequence[Figure], edges: Iterable[tuple[int, int]], gap: Point) -> Figure:
    layout = arrange([figure.size for figure in figures], edges, gap)
    group = Element("g")
    SubElement(group, "path", {"class": "edges", "d": _path(layout)})
    for figure, corner in zip(figures, layout.corners, strict=True):
        _place(group, figure, corner)
    return Figure(group, (layout.width, layout.height))


def _path(layout: Layout) -> str:
    parts = []
    for (x, y), (end_x, end_y), is_last in layout.strokes:
        middle = (y + end_y) / 2
        parts.append(f"M{x:.0f} {y:.0f}C{x:.0f} {middle:.0f} {end_x:.0f} {middle:.0f}")
        parts.append(f" {end_x:.0f} {end_y:.0f}" + "m-3 -4l3 4l3 -4" * is_last)
    return "".join(parts)


def _with_rest(figure: Figure, count: int, noun: str) -> Figure:
    if count == 0:
        return figure
    text, (width, height) = f"and {counted(count, noun)}", figure.size
    group = Element("g")
    group.append(figure.element)
    _text(group, "name", text, (0, height + 16))
    return Figure(group, (max(width, len(text) * _LETTER), height + 20))


def _place(parent: Element, figure: Figure, corner: Point) -> None:
    figure.element.set("transform", f"translate({corner[0]:.0f} {corner[1]:.0f})")
    parent.append(figure.element)


def _rectangle(parent: Element, kind: str, size: Point, corner: Point = (0, 0)) -> None:
    numbers = zip(("x", "y", "width", "height", "rx"), (*corner, *size, 5), strict=True)
    SubElement(parent, "rect", {"class": kind} | {name: f"{x:.0f}" for name, x in numbers})


def _text(parent: Element, kind: str, text: str, at: Point) -> None:
    SubElement(parent, "text", {"class": kind}, x=f"{at[0]:.0f}", y=f"{at[1]:.0f}").text = text


def _clipped(text: str) -> str:
    """The end of a path tells more than its start."""
    return text if len(text) <= _LONGEST_LABEL else "…" + text[1 - _LONGEST_LABEL :]
