"""A benchmark's result table and its Markdown rendering."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ResultTable:
    columns: dict[str, str]  # a heading, and the format that makes its cell from a row
    rows: list[dict[str, Any]]

    def format_markdown(self) -> str:
        lines = [list(self.columns)]
        lines += [[cell.format_map(row) for cell in self.columns.values()] for row in self.rows]
        text = [f"| {' | '.join(line)} |" for line in lines]
        return "\n".join([text[0], "|---" * len(self.columns) + "|", *text[1:]])
