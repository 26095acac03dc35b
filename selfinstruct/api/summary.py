"""What the commands return: rows as DataFrames, and the same in any text format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.files import json_text
from selfinstruct.reports import formats
from selfinstruct.reports.formats import notebook_html
from selfinstruct.reports.latex import latex
from selfinstruct.reports.tables import Document

if TYPE_CHECKING:
    import pandas

Rows = Sequence[Mapping[str, Any]]


def frame(rows: Rows) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(rows)


@dataclass(repr=False)
class Summary:
    """A command's result. `print` it for the terminal's view."""

    _rows: Rows
    _document: Document

    @property
    def summary(self) -> "pandas.DataFrame":
        return frame(formats.flattened(self._rows))

    def render(self, format: str = "table", table: str | None = None) -> str:
        """The result as table, md, latex, csv or json. With the first three, `table` selects a single table."""
        if table and format in ("csv", "json"):
            raise InputError(
                f"--table {table}: the {format} format always holds every result. To print one table, choose --format "
                "table, md or latex."
            )

        def wide() -> Document:
            return self._wide_document().only(table) if table else self._wide_document()

        renderers = {
            "table": lambda: formats.terminal(wide() if table else self._document),
            "md": lambda: formats.markdown(wide()),
            "latex": lambda: latex(wide()),
            "csv": lambda: formats.csv_text(self._rows),
            "json": lambda: json_text(self._rows),
        }
        if format not in renderers:
            raise InputError(f"--format {format}: there is no such format. {suggest(format, renderers)}")
        return renderers[format]()

    def _wide_document(self) -> Document:
        return self._document

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return notebook_html(self._wide_document())
