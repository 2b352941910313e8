"""Draw docs/images/performance.svg from the figures that the benchmarks last saved."""

import argparse
import sys
from html import escape
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.support.harness import ROOT, digits, saved_report

PANELS = {
    "real_size": "Networks of the real size",
    "holistic": "The holistic model",
}
WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 720, 200, 460, 22
OURS, THEIRS, INK = "#1f6feb", "#aab2bd", "#24292f"


def panel(title: str, figures: dict[str, Any], top: int) -> list[str]:
    """A bar for each contender's median, and a line over it from its slowest round to its fastest."""
    samples = sorted(figures["samples"].items(), key=lambda item: -median(item[1]))
    scale = BAR_WIDTH / max(max(values) for _, values in samples)
    heading = f'<tspan font-weight="bold">{escape(title)}</tspan> ({escape(figures["unit"])})'
    shapes = [f'<text x="16" y="{top}">{heading}</text>']
    for place, (name, values) in enumerate(samples, 1):
        y = top + place * ROW_HEIGHT
        low, high = (LABEL_WIDTH + scale * value for value in (min(values), max(values)))
        length = scale * median(values)
        colour = OURS if name.startswith("rayjobs") else THEIRS
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{LABEL_WIDTH} {y - 12}h{length:.1f}v16H{LABEL_WIDTH}" fill="{colour}"/>',
            f'<path d="M{low:.1f} {y - 4}H{high:.1f}" stroke="{INK}"/>',
            f'<text x="{high + 6:.1f}" y="{y}">{digits(median(values))}</text>',
        ]
    return shapes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/images/performance.svg")
    out = parser.parse_args().out

    shapes, top = [], 28
    for key, title in PANELS.items():
        if figures := saved_report(key):
            shapes += panel(title, figures, top)
            top += (len(figures["samples"]) + 2) * ROW_HEIGHT
    if not shapes:
        sys.exit("No figures are saved yet: run `python -m benchmarks` first.")
    height = top - ROW_HEIGHT
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>',
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n".join(lines))
    print(out)


if __name__ == "__main__":
    main()
