"""The tables of what lies behind one target's accuracies: costs, scoring, responses, classes and each method's own."""

from collections.abc import Sequence

from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.reports import numbers
from selfinstruct.reports.numbers import CONDITION, number, percent, two_decimals, whole
from selfinstruct.reports.tables import Column, TextTable, table

_MOST_LABEL_COLUMNS = 4
_MOST_LABEL_ROWS = 60

Rows = Sequence[SummaryRow]
Columns = list[Column[SummaryRow]]


def measure_tables(results: Results, rows: Rows) -> list[TextTable]:
    """A table that does not apply to these rows is empty."""
    return [
        _cost(rows),
        _scoring(results, rows),
        _between_draws(rows),
        _responses(results, rows),
        _classes(results.manifest.labels, rows),
        _compression(rows),
        _votes(rows),
        _probabilities(rows),
        *_judged(rows),
    ]


def _cost(rows: Rows) -> TextTable:
    columns: Columns = [
        CONDITION,
        ("acc.", lambda row: percent(row.accuracy)),
        ("prompt tokens", lambda row: whole(row.costs.prompt_tokens)),
        ("response tokens", lambda row: whole(row.texts.length_tokens)),
        ("cost of 1,000", lambda row: numbers.money(row.costs.cost_per_1000)),
        ("median s", lambda row: two_decimals(row.costs.latency_p50)),
        ("p95 s", lambda row: two_decimals(row.costs.latency_p95)),
    ]
    known = [row for row in rows if row.costs.prompt_tokens is not None or row.costs.latency_p50 is not None]
    legend = "Tokens are means for one request. A helper's work is not included."
    if any(row.costs.cost_per_1000 is not None for row in known):
        legend += " The cost of 1,000 items is in the currency of the model's price, with all of a vote's samples."
    if any(row.costs.latency_p50 is not None for row in known):
        legend += " Half of the requests took under the median, in seconds, and 95% under p95."
    return table("What an item costs", known, columns, name="cost", legend=legend)


def _scoring(results: Results, rows: Rows) -> TextTable:
    stated: Column[SummaryRow] = ("stated rule", lambda row: percent(row.answers.accuracy_stated))
    last_word: Column[SummaryRow] = ("last-word rule", lambda row: percent(row.answers.accuracy_last_word))
    columns: Columns = [
        CONDITION,
        last_word if results.rule == "stated" else stated,
        ("diff. due to rule", numbers.of_comparison(lambda found: numbers.points(found.delta_from_scoring))),
        ("among answered", lambda row: percent(row.answers.accuracy_answered)),
        ("majority class", lambda row: percent(row.answers.majority_baseline)),
        ("macro F1", lambda row: percent(row.answers.macro_f1)),
    ]
    legend = (
        "The stated rule takes the answer that a response states, and the last-word rule takes its last word. "
        "Diff. due to rule is how much of the difference from the baseline the other rule would take away, in points. "
        "Majority class is the accuracy of always giving the commonest gold answer."
    )
    return table("Other views of accuracy, in %", rows, columns, is_main=False, name="scoring", legend=legend)


def _between_draws(rows: Rows) -> TextTable:
    spreads = {row.condition: row.between_draws for row in rows if row.between_draws}
    columns: list[Column[str]] = [
        ("condition", str),
        ("s.d.", lambda name: percent(spreads[name].draw_spread)),
        ("95% CI", lambda name: numbers.percent_range(spreads[name].draw_spread_low, spreads[name].draw_spread_high)),
    ]
    title = "How far one draw's accuracy lies from the mean, in points"
    legend = "A draw is one choice of demonstrations. The standard deviation leaves out the noise of its items."
    return table(title, list(spreads), columns, is_main=False, name="draws", legend=legend)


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
    return table(title, rows, columns, is_main=False, name="responses", legend=legend)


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
    return table(title, list(measured), columns, name="compression", legend=legend)


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else whole(1000 * seconds)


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
    return table(title, [row for row in rows if row.votes], columns, name="votes", legend=legend)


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
    return table("Probabilities", list(measured), columns, name="probabilities", legend=legend)


def _classes(labels: Sequence[str], rows: Rows) -> TextTable:
    def cell(row: SummaryRow, label: str) -> str:
        recall = percent(row.answers.recall.get(label)) or "-"
        return f"{recall} / {percent(row.answers.predicted_share.get(label, 0))}"

    title = "Classes: recall / share of answers, in %"
    legend = "Recall is the accuracy on the items of that class. The share is how often the class was the answer."
    if 0 < len(labels) <= _MOST_LABEL_COLUMNS:
        wide = [[row.condition, *(cell(row, label) for label in labels)] for row in rows]
        return TextTable(title, ["condition", *labels], wide, is_main=False, name="classes", legend=legend)
    long = [[row.condition, label, cell(row, label)] for row in rows for label in labels]
    shown = long if len(long) <= _MOST_LABEL_ROWS else []
    return TextTable(
        title, ["condition", "class", "recall / share"], shown, 2, is_main=False, name="classes", legend=legend
    )


def _judged(rows: Rows) -> list[TextTable]:
    """A judge's scores, always beside their controls."""
    judged = {row.condition: row.judged for row in rows if row.judged}

    def scores(kind: str) -> list[Column[str]]:
        return [
            ("condition", str),
            (kind, lambda name: two_decimals(getattr(judged[name], kind))),
            ("moved", lambda name: two_decimals(getattr(judged[name], f"{kind}_moved"))),
            ("dummy", lambda name: two_decimals(getattr(judged[name], f"{kind}_dummy"))),
            ("demos", lambda name: two_decimals(getattr(judged[name], f"demo_{kind}"))),
        ]

    legend = (
        "The judge's mean score, from 0 to 1, of the rationales in the responses. It means something only where it is "
        "above its controls: the same rationales moved to another item of their label, and a dummy that restates the "
        "item. Demos is the score of the demonstrations' rationales."
    )
    names = list(judged)
    scored: Column[str] = ("scored, %", lambda name: percent(judged[name].with_rationale))
    title = "Rationales: quality, which reads the item too"
    quality = table(title, names, [*scores("quality"), scored], name="quality")
    quality.legend = f"{legend} Scored is the share of responses that have a rationale."
    title = "Rationales: masked, which reads only the rationale"
    return [quality, table(title, names, scores("masked"), name="masked", legend=legend)]
