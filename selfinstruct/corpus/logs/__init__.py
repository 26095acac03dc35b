"""Other tools' logs, as tables with a row for each response. A reader is imported only when its log is met."""

import json
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from selfinstruct.core.decoding import open_bytes, read_bytes
from selfinstruct.core.errors import InputError
from selfinstruct.corpus.locate import DataSources
from selfinstruct.corpus.tables.table import Table

_OPENS_A_JSON_LOG = re.compile(rb'"eval"\s*:\s*\{|"evalId"\s*:')  # Inspect's, or promptfoo's


def open_responses(sources: DataSources, name: str, expected: Collection[str]) -> Table:
    """A `Log` if the source is another tool's log, and otherwise the table as it is."""
    path = sources.locate(name)
    try:
        log = _whole_file(path) if name not in sources.frames and path.is_file() else None
        return log or _row_by_row(sources.open(name, expected))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name}: this looks like another tool's log, but a field is missing or damaged ({error!r:.80}). "
            "Use the file as the tool wrote it, or save a table with the columns id, response and label."
        ) from error


def _whole_file(path: Path) -> Table | None:
    """The logs that are one archive or one JSON document."""
    with open_bytes(path) as file:
        head = file.read(4096)
    if head.startswith(b"PK") and (path.suffix == ".eval" or _holds_samples(path)):
        from selfinstruct.corpus.logs import inspect_ai

        return inspect_ai.read_archive(path)
    if not _OPENS_A_JSON_LOG.search(head.replace(b"\0", b"")):
        return None
    try:
        document = dict(json.loads(read_bytes(path)))
    except (ValueError, TypeError, RecursionError):
        return None  # the reader of tables reads JSON Lines, and names the line of a fault
    if "plan" in document:
        from selfinstruct.corpus.logs import inspect_ai

        return inspect_ai.read(str(path), document, document.get("samples") or [])
    if "results" in document:
        from selfinstruct.corpus.logs import promptfoo

        return promptfoo.read(str(path), document["results"]["results"])
    return None


def _holds_samples(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.startswith("samples/") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _row_by_row(table: Table) -> Table:
    """The logs that are JSON Lines."""
    columns = {*table.columns, *table.nested}
    if {"doc_id", "doc", "resps"} <= columns:
        from selfinstruct.corpus.logs import lm_eval

        return lm_eval.read(table)
    if {"promptIdx", "testCase"} <= columns:
        from selfinstruct.corpus.logs import promptfoo

        return promptfoo.read(table.origin, [row for _, row in table.rows])
    if "custom_id" in columns and columns & {"response.body", "error.code"}:
        from selfinstruct.corpus.logs import openai_batch

        return openai_batch.read(table)
    return table
