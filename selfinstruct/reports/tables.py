"""The tables of a report as plain text cells, which each format then escapes in its own way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted

Row = Mapping[str, Any]
Column = tuple[str, Callable[[Row], str]]
_MOST_LABEL_COLUMNS = 4


@dataclass
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these are aligned left, and the rest right
    is_main: bool = False


@dataclass
class Document:
    title: str
    tables: list[TextTable]
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def points(value: float | None) -> str:
    return "" if value is None else f"{100 * value:+.1f}".replace("-0.0", "+0.0")


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.1f}".removesuffix(".0")


def p_text(value: float | None) -> str:
    return "" if value is None else "<.001" if value < 0.001 else f"{value:.3f}".removeprefix("0")


def shown(key: str, style: Callable[[Any], str] = percent) -> Callable[[Row], str]:
    return lambda row: style(row[key])


def _between(low: str, high: str, style: Callable[[Any], str]) -> Callable[[Row], str]:
    return lambda row: "" if row[low] is None else f"{style(row[low])}, {style(row[high])}"


CONDITION: Column = ("condition", shown("condition", str))
DIFFERENCE: list[Column] = [
    ("diff.", shown("delta", points)),
    ("95% CI", _between("delta_low", "delta_high", points)),
    ("p", shown("p_value", p_text)),
]


def table(
    title: str, rows: Sequence[Row], columns: Sequence[Column], text_columns: int = 1, is_main: bool = False
) -> TextTable:
    """Columns with nothing in them are left out."""
    filled = [(name, cells) for name, cell in columns if any(cells := [cell(row) for row in rows])]
    body = [list(row) for row in zip(*(cells for _, cells in filled), strict=True)]
    return TextTable(title, [name for name, _ in filled], body, text_columns, is_main)


def target_tables(results: Results, target: str, rows: Sequence[Row], factor_columns: bool) -> list[TextTable]:
    """Accuracy, then what lies behind it. Factors get columns where there is room."""
    tables = [_accuracy(results, target, rows, factor_columns)]
    if contrasts := [row for row in results.contrasts if row["target"] == target]:
        columns = [CONDITION, ("minus", shown("baseline", str)), *DIFFERENCE]
        tables.append(table("Contrasts", contrasts, columns, 2, is_main=True))
    tables += [_scoring(results, rows), _responses(results, rows), *_classes(results, rows)]
    tables += [_compression(rows)] if "compression" in rows[0] else []
    return tables + ([_votes(voted)] if (voted := [row for row in rows if "confidence" in row]) else [])


def _accuracy(results: Results, target: str, rows: Sequence[Row], factor_columns: bool) -> TextTable:
    names: list[Column] = [CONDITION]
    if factor_columns:
        factors = dict.fromkeys(key for row in rows for key in results.conditions[row["condition"]]["factors"])
        names = [("condition", lambda row: results.conditions[row["condition"]]["group"])]
        names += [(key, _factor(key)) for key in factors]
    size = f"{_items(rows, len(results.item_rows))}, {counted(len(results.seeds), 'seed')}"
    columns: list[Column] = [
        *names,
        ("acc.", shown("accuracy")),
        ("95% CI", _between("ci_low", "ci_high", percent)),
        *DIFFERENCE,
        ("publ.", shown("published", lambda value: "" if value is None else f"{value:g}")),
    ]
    return table(f"{target}: accuracy in % ({results.rule} rule; {size})", rows, columns, len(names), is_main=True)


def _items(rows: Sequence[Row], total: int) -> str:
    """A table may be quoted without its notes, so its title says if it rests on fewer items than were asked."""
    fewest, most = min(row["n"] for row in rows), max(row["n"] for row in rows)
    answered = "" if fewest == total else f"{fewest:,} of " if fewest == most else f"{fewest:,} to {most:,} of "
    return answered + counted(total, "item")


def _factor(key: str) -> Callable[[Row], str]:
    return lambda row: str(row.get(key, ""))


def _scoring(results: Results, rows: Sequence[Row]) -> TextTable:
    other = "last-word" if results.rule == "stated" else "stated"
    columns: list[Column] = [
        CONDITION,
        (f"{other} rule", shown(f"accuracy_{other.replace('-', '_')}")),
        ("diff. due to rule", shown("delta_from_scoring", points)),
        ("among answered", shown("accuracy_answered")),
        ("majority class", shown("majority_baseline")),
        ("macro F1", shown("macro_f1")),
    ]
    return table("Other views of accuracy, in %", rows, columns)


def _responses(results: Results, rows: Sequence[Row]) -> TextTable:
    def with_published(key: str, style: Callable[[Any], str]) -> Callable[[Row], str]:
        def cell(row: Row) -> str:
            published = (results.conditions[row["condition"]]["published"] or {}).get(key)
            return style(row[key]) + ("" if published is None else f" ({published:g})")

        return cell

    def whole(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}"

    columns: list[Column] = [
        CONDITION,
        ("length", with_published("length", whole)),
        ("unanswered", with_published("unanswered", number)),
        ("run-on", shown("run_on", number)),
        ("cut off", shown("cut_off", number)),
        ("refused", shown("refused", lambda count: number(count or None))),
        ("errors", shown("errors", lambda count: number(count or None))),
        ("rationale length", shown("rationale_length", whole)),
    ]
    has_published = any((condition["published"] or {}).get("length") for condition in results.conditions.values())
    brackets = "; published in brackets" if has_published else ""
    return table(f"Responses (lengths in characters, counts for one seed{brackets})", rows, columns)


def _compression(rows: Sequence[Row]) -> TextTable:
    columns: list[Column] = [
        CONDITION,
        ("prefix tokens", shown("prefix_tokens", number)),
        ("ratio", shown("compression", number)),
        ("cache, MB", shown("cache_bytes", lambda size: number(size / 1e6))),
        ("agrees with full, %", shown("agreement")),
        ("ms an item", shown("seconds_per_item", lambda time: number(time and round(1000 * time)))),
    ]
    return table("Compression (a full prompt's prefix is also computed only once)", rows, columns, is_main=True)


def _votes(rows: Sequence[Row]) -> TextTable:
    columns: list[Column] = [
        CONDITION,
        ("one sample", shown("accuracy_one_sample")),
        ("vote", shown("accuracy")),
        ("confidence", shown("confidence")),
        ("when right", shown("confidence_right")),
        ("when wrong", shown("confidence_wrong")),
        ("tied", shown("tied")),
    ]
    return table("Votes, in % (confidence is the share of samples behind the answer)", rows, columns, is_main=True)


def _classes(results: Results, rows: Sequence[Row]) -> list[TextTable]:
    def cell(row: Row, label: str) -> str:
        return f"{percent(row['recall'].get(label)) or '-'} / {percent(row['predicted_share'].get(label, 0))}"

    title, labels = "Classes: recall / share of answers, in %", results.labels
    if len(labels) > _MOST_LABEL_COLUMNS:
        long = [[row["condition"], label, cell(row, label)] for row in rows for label in labels]
        return [TextTable(title, ["condition", "class", "recall / share"], long, 2)] if len(long) <= 60 else []
    wide = [[row["condition"], *(cell(row, label) for label in labels)] for row in rows]
    return [TextTable(title, ["condition", *labels], wide)] if labels else []
