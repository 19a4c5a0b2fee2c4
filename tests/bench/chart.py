"""Draws the first figure of each measure that compares programs, as bars in SVG."""

import statistics
from xml.sax.saxutils import escape

from .report import number
from .targets import series

PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW, MARGIN = 440, 130, 230, 20, 16
OURS, THEIRS, INK = "#1f6feb", "#afb8c1", "#1f2328"


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y + 14}" fill="{INK}" {style}>{escape(words)}</text>'


def panel(result):
    """Returns the rows of one measure, each as SVG. A whisker spans the rounds."""
    figure, heading = next(iter(result["columns"].items()))
    bars = {name: values for name in result["samples"]
            if (values := series(result["samples"], name, figure))}
    if len(bars) < 2:
        return []
    scale = BAR_WIDTH / max(1e-9, *map(max, bars.values()))

    def end(value):
        return LABEL_WIDTH + max(value, 0) * scale

    rows = [text(0, 0, result["title"].replace("`", ""), 'font-weight="bold"'),
            text(0, -4, f"{heading}; less is better", 'font-size="11"')]
    for name, values in bars.items():
        median = statistics.median(values)
        rows.append(
            text(LABEL_WIDTH - 8, 0, name, 'text-anchor="end"')
            + f'<rect x="{LABEL_WIDTH}" y="3" width="{end(median) - LABEL_WIDTH:.1f}" height="14" '
            f'fill="{OURS if name in result["subjects"] else THEIRS}"/>'
            f'<path d="M{end(min(values)):.1f} 10H{end(max(values)):.1f}" stroke="{INK}"/>'
            + text(end(max(values)) + 6, 0, number(median)))
    return rows


def draw(results):
    panels = [rows for rows in map(panel, results) if rows]
    parts, top = [], MARGIN
    for start in range(0, len(panels), 2):
        pair = panels[start:start + 2]
        parts += [f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {top + line * ROW})">'
                  f"{row}</g>" for column, rows in enumerate(pair) for line, row in enumerate(rows)]
        top += max(map(len, pair)) * ROW + MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_WIDTH + MARGIN}" '
        f'height="{top}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
