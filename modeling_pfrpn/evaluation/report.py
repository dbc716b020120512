"""Scores as a table."""

from typing import Any


def as_table(scores: dict[str, dict[str, Any]]) -> str:
    """A Markdown table with a row a set, each followed by a row for each of its classes."""
    rows = []
    for name, figures in scores.items():
        rows.append((name, figures))
        rows += [(f"  {label}", by_class) for label, by_class in figures.get("classes", {}).items()]
    columns = [column for column in rows[0][1] if column != "classes"]
    width = max(3, *(len(name) for name, _ in rows))
    lines = [["Set".ljust(width), *(column.rjust(5) for column in columns)], ["-" * width, *["----:"] * len(columns)]]
    for name, figures in rows:
        lines.append(
            [name.ljust(width), *("    -" if figures[key] is None else f"{figures[key]:5.1f}" for key in columns)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
