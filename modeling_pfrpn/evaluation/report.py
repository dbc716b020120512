"""Scores as a table."""

from typing import Any

NOT_FIGURES = ("classes", "confused", "paper")
CONFUSIONS_SHOWN = 5


def _cell(column: str, value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if "threshold" in column else f"{value:.1f}"


def as_table(scores: dict[str, dict[str, Any]]) -> str:
    """A Markdown table with a row a set, each followed by a row for each of its classes; then what was misnamed."""
    rows, notes = [], []
    for name, figures in scores.items():
        rows.append((name, figures))
        rows += [(f"{name}, the paper's", figures["paper"])] if "paper" in figures else []
        rows += [(f"  {label}", by_class) for label, by_class in figures.get("classes", {}).items()]
        if confused := figures.get("confused", [])[:CONFUSIONS_SHOWN]:
            pairs = (f"{entry['count']} {entry['class']} as {entry['named']}" for entry in confused)
            notes += ["", f"Most often misnamed in {name}: {', '.join(pairs)}"]
    columns = {column: max(5, len(column)) for column in rows[0][1] if column not in NOT_FIGURES}
    width = max(3, *(len(name) for name, _ in rows))
    lines = [
        ["Set".ljust(width), *(column.rjust(5) for column in columns)],
        ["-" * width, *(":".rjust(size, "-") for size in columns.values())],
    ]
    for name, figures in rows:
        lines.append([name.ljust(width), *(_cell(key, figures.get(key)).rjust(size) for key, size in columns.items())])
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *notes])
