"""Users' text, made harmless for each place that it goes."""

import re
from collections.abc import Sequence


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


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
