"""An SVG chart of every row's speed against that of its fastest peer."""

import math
from collections import defaultdict
from xml.sax.saxutils import escape

from results import Row
from sections import SECTIONS

WIDTH, LEFT, RIGHT, TOP, LINE = 760, 200, 30, 76, 17
AHEAD, BEHIND, INK, GRID = "#1b6ca8", "#d1491f", "#24292f", "#d8dee4"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def dot(x: float, y: float, colour: str, is_filled: bool) -> str:
    fill = colour if is_filled else "none"
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" stroke="{colour}" fill="{fill}"/>'


def draw(rows: list[Row]) -> str:
    rows = [row for row in rows if row.peers()]
    groups: dict[str, dict[str, list[Row]]] = {name: defaultdict(list) for name in SECTIONS}
    for row in rows:
        groups[row.section][row.workload].append(row)
    powers = [math.log2(row.best_ratio()) for row in rows]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))

    def place(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    marks, y = [], TOP
    for section, workloads in groups.items():
        if workloads:
            marks.append(text(12, y + LINE + 4, SECTIONS[section].title, 'font-weight="bold"'))
            y += LINE + 4
        for name, own in workloads.items():
            y += LINE
            places = [place(row.best_ratio()) for row in own]
            marks += [text(24, y, name), line(min(places), y - 4, max(places), y - 4, "#8c959f")]
            for row, x in zip(own, places, strict=True):
                marks.append(
                    dot(x, y - 4, AHEAD if row.best_ratio() >= 1 else BEHIND, row.threads > 1)
                )

    axis = []
    for ratio in (2.0**power for power in range(low, high + 1)):
        axis.append(line(place(ratio), TOP, place(ratio), y + 8, INK if ratio == 1 else GRID))
        axis += [
            text(place(ratio), at, f"{ratio:g}x", 'text-anchor="middle"')
            for at in (TOP - 6, y + 24)
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 36}"'
            f' font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(
                12,
                22,
                "Downhaul's speed over that of the fastest peer",
                'font-size="15" font-weight="bold"',
            ),
            text(12, 44, "A dot for each size. Left of 1x is a loss."),
            dot(304, 40, AHEAD, True),
            text(314, 44, "all threads"),
            dot(404, 40, AHEAD, False),
            text(414, 44, "one thread"),
            *axis,
            *marks,
            "</svg>\n",
        ]
    )
