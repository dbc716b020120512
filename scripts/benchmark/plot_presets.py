"""python -m scripts.benchmark.plot_presets: draw the manual's table of presets as recall against time."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(r"^\| Proposals, `(\w+)` \| ([\d.]+) \| [\d.]+ \| AR100 ([\d.]+), ([\d.]+) \|", re.MULTILINE)


def main() -> None:
    rows = sorted(ROW.findall((DOCS / "results.md").read_text(encoding="utf-8")), key=lambda row: float(row[1]))
    seconds, domains, hard = ([float(row[column]) for row in rows] for column in (1, 2, 3))
    figure = Figure((5.6, 3.2), 110, layout="constrained")
    axes = figure.subplots()
    for name, recall in {"Domains": domains, "Hard": hard}.items():
        axes.plot(seconds, recall, "o-", label=name)
    for row, point in zip(rows, zip(seconds, domains, strict=True), strict=True):
        axes.annotate(row[0], point, (0, 7), textcoords="offset points", ha="center")
    axes.margins(0.15)
    axes.set(xlabel="Seconds a photograph, on two cores", ylabel="AR100", xlim=(0, None))
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "images" / "presets.png")


if __name__ == "__main__":
    main()
