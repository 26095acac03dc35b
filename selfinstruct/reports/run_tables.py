"""The tables of one target: its accuracies, then what lies behind them."""

from collections.abc import Callable, Sequence

from selfinstruct.analysis.comparisons import Contrast
from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports import legends
from selfinstruct.reports.costs import cost_table
from selfinstruct.reports.grid import grid_tables
from selfinstruct.reports.judge import judge_tables
from selfinstruct.reports.slices import slice_tables
from selfinstruct.reports.tables import (
    CONDITION,
    DIFFERENCE,
    Column,
    TextTable,
    number,
    of_comparison,
    percent,
    points,
    table,
    whole,
)

_MOST_LABEL_COLUMNS = 4
_MOST_LABEL_ROWS = 60

Rows = Sequence[SummaryRow]
Columns = list[Column[SummaryRow]]


def target_tables(results: Results, target: str, rows: Rows, factor_columns: bool) -> list[TextTable]:
    """`factor_columns` gives a grid's factors columns of their own, where there is room."""
    contrasts = [row for row in results.contrasts if row.target == target]
    effects = [row for row in results.effects if row.target == target]
    tables = [
        _accuracy(results, target, rows, factor_columns),
        *(grid_tables(results, rows) if factor_columns else ()),
        contrast_table("Contrasts", contrasts).explained("contrasts", legends.contrasts(results)),
        contrast_table("Pooled effects", effects).explained("effects", legends.effects(results)),
        *slice_tables(results, target, rows),
        cost_table(rows),
        _scoring(results, rows),
        _between_draws(rows),
        _responses(results, rows),
        _classes(results.manifest.labels, rows),
        _compression(rows),
        _votes(rows),
        _probabilities(rows),
        *judge_tables(rows),
    ]
    return [each for each in tables if each.rows]


def contrast_table(title: str, contrasts: Sequence[Contrast], subject: str = "condition") -> TextTable:
    columns: list[Column[Contrast]] = [
        (subject, lambda row: row.condition),
        ("minus", lambda row: row.baseline),
        *DIFFERENCE,
    ]
    return table(title, contrasts, columns, text_columns=2, is_main=True)


def _accuracy(results: Results, target: str, rows: Rows, factor_columns: bool) -> TextTable:
    names: Columns = [CONDITION]
    if factor_columns:
        factors = dict.fromkeys(key for row in rows for key in row.factors)
        names = [("condition", lambda row: results.manifest.conditions[row.condition].group)]
        names += [(key, _factor(key)) for key in factors]
    columns: Columns = [
        *names,
        ("items", lambda row: f"{row.n:,}" if results.stopped_apart else ""),
        ("acc.", lambda row: percent(row.accuracy)),
        ("95% CI", lambda row: "" if row.ci_low is None else f"{percent(row.ci_low)}, {percent(row.ci_high)}"),
        *DIFFERENCE,
        ("publ.", lambda row: "" if row.published is None else f"{row.published:g}"),
    ]
    title = f"{target}: {accuracy_title(results, rows)}"
    legend = legends.accuracy(results, rows)
    return table(title, rows, columns, len(names), is_main=True).explained("accuracy", legend)


def accuracy_title(results: Results, rows: Rows) -> str:
    return f"accuracy in % ({results.rule} rule; {_items(rows, len(results.record.items))}, {_design(results, rows)})"


def _items(rows: Rows, total: int) -> str:
    """The number of items for a title. A table may be quoted alone, so it says if it rests on fewer than all."""
    fewest = min(row.n for row in rows)
    most = max(row.n for row in rows)
    if fewest == total:
        return counted(total, "item")
    answered = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
    return f"{answered} of {counted(total, 'item')}"


def _design(results: Results, rows: Rows) -> str:
    seeds = counted(len(results.seeds), "seed")
    if not results.manifest.design:
        return seeds
    fewest = min(row.draws for row in rows)
    most = max(row.draws for row in rows)
    blocks = counted(most, "block") if fewest == most else f"{fewest:,} to {most:,} blocks"
    return blocks if len(results.seeds) == 1 else f"{blocks} over {seeds}"


def _between_draws(rows: Rows) -> TextTable:
    spreads = {row.condition: row.between_draws for row in rows if row.between_draws}
    columns: list[Column[str]] = [
        ("condition", str),
        ("s.d.", lambda name: percent(spreads[name].draw_spread)),
        ("95% CI", lambda name: f"{percent(spreads[name].draw_spread_low)}, {percent(spreads[name].draw_spread_high)}"),
    ]
    title = "How far one draw's accuracy lies from the mean, in points"
    legend = "A draw is one choice of demonstrations. The standard deviation leaves out the noise of its items."
    return table(title, list(spreads), columns).explained("draws", legend)


def _factor(key: str) -> Callable[[SummaryRow], str]:
    return lambda row: str(row.factors.get(key, ""))


def _scoring(results: Results, rows: Rows) -> TextTable:
    stated: Column[SummaryRow] = ("stated rule", lambda row: percent(row.answers.accuracy_stated))
    last_word: Column[SummaryRow] = ("last-word rule", lambda row: percent(row.answers.accuracy_last_word))
    columns: Columns = [
        CONDITION,
        last_word if results.rule == "stated" else stated,
        ("diff. due to rule", of_comparison(lambda found: points(found.delta_from_scoring))),
        ("among answered", lambda row: percent(row.answers.accuracy_answered)),
        ("majority class", lambda row: percent(row.answers.majority_baseline)),
        ("macro F1", lambda row: percent(row.answers.macro_f1)),
    ]
    legend = (
        f"{legends.RULES} Diff. due to rule is how much of the difference from the baseline the other rule would "
        "take away, in points. Majority class is the accuracy of always giving the commonest gold answer."
    )
    return table("Other views of accuracy, in %", rows, columns).explained("scoring", legend)


def _responses(results: Results, rows: Rows) -> TextTable:
    published = {name: condition.published or {} for name, condition in results.manifest.conditions.items()}

    def in_brackets(row: SummaryRow, key: str) -> str:
        figure = published[row.condition].get(key)
        return "" if figure is None else f" ({figure:g})"

    columns: Columns = [
        CONDITION,
        ("length", lambda row: whole(row.texts.length) + in_brackets(row, "length")),
        ("unanswered", lambda row: number(row.answers.unanswered) + in_brackets(row, "unanswered")),
        ("run-on", lambda row: number(row.texts.run_on)),
        ("cut off", lambda row: number(row.texts.cut_off)),
        ("refused", lambda row: number(row.texts.refused or None)),
        ("errors", lambda row: number(row.errors or None)),
        ("rationale length", lambda row: whole(row.rationale_length)),
    ]
    brackets = "; published in brackets" if any(figures.get("length") for figures in published.values()) else ""
    title = f"Responses (lengths in characters, counts for one seed{brackets})"
    legend = (
        "An unanswered response gives no answer that can be read, and counts as wrong. A run-on goes on to invent "
        "another item. One that is cut off met the limit on tokens. Rationale length is that of the demonstrations'."
    )
    return table(title, rows, columns).explained("responses", legend)


def _compression(rows: Rows) -> TextTable:
    measured = {row.condition: row.compressed for row in rows if row.compressed}
    columns: list[Column[str]] = [
        ("condition", str),
        ("prefix tokens", lambda name: number(measured[name].prefix_tokens)),
        ("ratio", lambda name: number(measured[name].compression)),
        ("cache, MB", lambda name: number(measured[name].cache_bytes / 1e6)),
        ("agrees with full, %", lambda name: percent(measured[name].agreement)),
        ("ms an item", lambda name: _milliseconds(measured[name].seconds_per_item)),
    ]
    title = "Compression (a full prompt's prefix is also computed only once)"
    legend = (
        "The prefix is all that stands before the item. Ratio is its tokens in full over those kept. Agrees with full "
        "is the share of answers that are those given to the uncompressed prompt."
    )
    return table(title, list(measured), columns, is_main=True).explained("compression", legend)


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else number(round(1000 * seconds))


def _votes(rows: Rows) -> TextTable:
    votes = {row.condition: row.votes for row in rows if row.votes}
    columns: Columns = [
        CONDITION,
        ("one sample", lambda row: percent(votes[row.condition].accuracy_one_sample)),
        ("vote", lambda row: percent(row.accuracy)),
        ("confidence", lambda row: percent(votes[row.condition].confidence)),
        ("when right", lambda row: percent(votes[row.condition].confidence_right)),
        ("when wrong", lambda row: percent(votes[row.condition].confidence_wrong)),
        ("tied", lambda row: percent(votes[row.condition].tied)),
    ]
    title = "Votes, in % (confidence is the share of samples behind the answer)"
    legend = "One sample and vote are accuracies. A tie goes to the answer that was sampled first."
    return table(title, [row for row in rows if row.votes], columns, is_main=True).explained("votes", legend)


def _probabilities(rows: Rows) -> TextTable:
    measured = {row.condition: row.probabilities for row in rows if row.probabilities}
    columns: list[Column[str]] = [
        ("condition", str),
        ("confidence, %", lambda name: percent(measured[name].mean_confidence)),
        ("log-loss", lambda name: f"{measured[name].log_loss:.3f}"),
        ("calibration error", lambda name: percent(measured[name].calibration_error)),
    ]
    legend = (
        "Confidence is the mean probability of the answer given. Log-loss is in nats, and calibration error is how "
        "many points confidence lies from accuracy. Lower is better for both."
    )
    return table("Probabilities", list(measured), columns, is_main=True).explained("probabilities", legend)


def _classes(labels: Sequence[str], rows: Rows) -> TextTable:
    def cell(row: SummaryRow, label: str) -> str:
        recall = percent(row.answers.recall.get(label)) or "-"
        return f"{recall} / {percent(row.answers.predicted_share.get(label, 0))}"

    title = "Classes: recall / share of answers, in %"
    legend = "Recall is the accuracy on the items of that class. The share is how often the class was the answer."
    if 0 < len(labels) <= _MOST_LABEL_COLUMNS:
        wide = [[row.condition, *(cell(row, label) for label in labels)] for row in rows]
        return TextTable(title, ["condition", *labels], wide).explained("classes", legend)
    long = [[row.condition, label, cell(row, label)] for row in rows for label in labels]
    shown = long if len(long) <= _MOST_LABEL_ROWS else []
    return TextTable(title, ["condition", "class", "recall / share"], shown, 2).explained("classes", legend)
