"""Draw docs/performance.svg from the first table of docs/performance.md: `python -m bench.plot`."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
LABEL_PX, DECADE_PX, ROW_PX = 430, 90, 24
LOWEST, HIGHEST = -2, 3


def compute_x_position(ratio):
    """Return the x coordinate of `ratio` on the logarithmic axis."""
    return LABEL_PX + (math.log10(ratio) - LOWEST) * DECADE_PX


def main():
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.M)[0]
    rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines()[2:])
    bars = [(row[1].replace("`", ""), float(row[4][:-1])) for row in rows if row[4].endswith("x")]
    width, height = compute_x_position(10**HIGHEST) + 30, (len(bars) + 3) * ROW_PX
    parts = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']

    def format_text_element(x, y, content, anchor):
        parts.append(f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(content)}</text>')

    format_text_element(compute_x_position(1) - 8, 18, "← fab-kit is faster", "end")
    format_text_element(compute_x_position(1) + 8, 18, "fab is faster →", "start")
    for tick in (10.0**power for power in range(LOWEST, HIGHEST + 1)):
        color = "#444" if tick == 1 else "#ddd"
        parts.append(
            f'<path d="M{compute_x_position(tick):.0f} 26V{height - 30}" stroke="{color}"/>'
        )
        format_text_element(compute_x_position(tick), height - 12, f"{tick:g}x", "middle")
    for number, (label, ratio) in enumerate(bars):
        y, (left, right) = (
            (number + 1) * ROW_PX + 10,
            sorted((compute_x_position(1), compute_x_position(ratio))),
        )
        size = f'width="{right - left:.0f}" height="16"'
        fill = "#2a7ab0" if ratio >= 1 else "#c8702a"
        parts.append(f'<rect x="{left:.0f}" y="{y}" {size} fill="{fill}"/>')
        format_text_element(LABEL_PX - 10, y + 13, label, "end")
        format_text_element(right + 5, y + 13, f"{ratio:g}x", "start")
    head = f'viewBox="0 0 {width:.0f} {height}" font-family="sans-serif" font-size="13"'
    svg = "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])
    (DOCS / "performance.svg").write_text(svg)


if __name__ == "__main__":
    main()
