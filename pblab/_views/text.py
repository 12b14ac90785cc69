"""Users' text, made harmless for each place that it goes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

NO_VALUE = "–"
_WHERE_NONE = {"lambda2": "random", "training_set": "fresh", "spectrum": "flat", "target": "default"}
_WHERE_NONE |= dict.fromkeys(("clusters", "input_function", "teachers"), "none")


def folder_name(name: str) -> str:
    """One component of a path, on any system."""
    return (
        re.sub(r'^\.|[. ]$|[/\\:*?"<>|\x00-\x1f]', "_", name.encode(errors="replace")[:160].decode(errors="ignore"))
        or "_"
    )


def fenced(text: str) -> str:
    """A Markdown block that shows the text as it is."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def cell_text(value: object) -> object:
    """A CSV cell that a spreadsheet does not take for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def figure_text(label: str) -> str:
    """A label that matplotlib does not take for a formula."""
    text = label.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text  # which a legend would leave out


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def varied(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The settings that tell the rows apart. None is no value, unless it has a meaning."""
    return [key for key in rows[0] if len({str(row[key]) for row in rows if setting_text(key, row[key])}) > 1]


def setting_text(key: str, value: Any) -> str:
    if value is None:
        return _WHERE_NONE.get(key, "")
    if isinstance(value, list | tuple):
        return f"({', '.join(setting_text(key, item) for item in value)})"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
