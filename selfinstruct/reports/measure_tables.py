"""The tables of what lies behind one target's accuracies: costs, scoring, responses, classes and each method's own."""

from collections.abc import Callable, Iterator, Sequence

from selfinstruct.analysis.measure_rows import MeasureRow
from selfinstruct.analysis.measures import RECALL, Recall
from selfinstruct.analysis.reasoning import ReasoningRow
from selfinstruct.analysis.results import Results, SummaryRow
from selfinstruct.analysis.scoring import CORRECT, OF_TEXTS
from selfinstruct.reports import numbers
from selfinstruct.reports.numbers import CONDITION, in_unit, measure_name, number, percent, rate, two_decimals, whole
from selfinstruct.reports.tables import Column, TextTable, table

Rows = Sequence[SummaryRow]
Columns = list[Column[SummaryRow]]

_WHAT_IT_READS = {
    "quality": ", which reads the item too",
    "masked": ", which reads only the rationale",
    "sound": ", as a grader sees them",
}


def measure_tables(results: Results, rows: Rows) -> list[TextTable]:
    """A table that does not apply to these rows is empty."""
    # Where another tool gave the scores, neither of our rules was used.
    read = [
        row
        for row in rows
        if not any(CORRECT in trial.response.scores for trial in results.scored((row.target, row.condition)))
    ]
    return [
        _why(results, rows[0].target),
        _cost(rows, results.about.currency),
        _study(results, rows),
        _measures(results, rows[0].target),
        _scoring(results, read),
        _between_draws(rows),
        _responses(results, rows),
        _classes(results, rows),
        _compression(rows),
        _votes(rows),
        _probabilities(rows),
        *_beside_controls(rows),
    ]


def _cost(rows: Rows, currency: str | None) -> TextTable:
    columns: Columns = [
        CONDITION,
        ("accuracy", lambda row: percent(row.accuracy)),
        ("prompt tokens", lambda row: whole(row.costs.prompt_tokens)),
        ("response tokens", lambda row: whole(row.texts.length_tokens)),
        ("cost of 1,000", lambda row: numbers.money(row.costs.cost_per_1000)),
        ("median s", lambda row: two_decimals(row.costs.latency_p50)),
        ("p95 s", lambda row: two_decimals(row.costs.latency_p95)),
    ]
    known = [row for row in rows if row.costs.prompt_tokens is not None or row.costs.latency_p50 is not None]
    legend = "Tokens are means for one request. A helper's work is not included."
    if any(row.costs.cost_per_1000 is not None for row in known):
        unit = currency or "the currency of the model's price"
        legend += f" The cost of 1,000 items is in {unit}, with all of a vote's samples."
    if any(row.costs.latency_p50 is not None for row in known):
        legend += " Half of the requests took under the median, in seconds, and 95% under p95."
    return table("Cost per item", known, columns, name="cost", legend=legend)


def _scoring(results: Results, rows: Rows) -> TextTable:
    stated: Column[SummaryRow] = ("stated rule", lambda row: percent(row.answers.accuracy_stated))
    last_word: Column[SummaryRow] = ("last-word rule", lambda row: percent(row.answers.accuracy_last_word))
    columns: Columns = [
        CONDITION,
        last_word if results.plan.rule == "stated" else stated,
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
    return table("Accuracy under the other scoring rule, in %", rows, columns, name="scoring", legend=legend)


def _between_draws(rows: Rows) -> TextTable:
    spreads = {row.condition: row.between_draws for row in rows if row.between_draws}
    columns: list[Column[str]] = [
        ("condition", numbers.in_words),
        ("s.d.", lambda name: percent(spreads[name].draw_spread)),
        ("95% CI", lambda name: numbers.percent_range(spreads[name].draw_spread_low, spreads[name].draw_spread_high)),
    ]
    title = f"Standard deviation of {measure_name(rows[0].measure)} between draws, in points"
    legend = "A draw is one choice of demonstrations. The standard deviation leaves out the noise of its items."
    return table(title, list(spreads), columns, name="draws", legend=legend)


def _measured(results: Results, rows: Rows) -> dict[tuple[str, str], MeasureRow]:
    return {(row.condition, row.measure): row for row in results.measures if row.target == rows[0].target}


def _study(results: Results, rows: Rows) -> TextTable:
    """The three columns that the study reports, each beside any published figure."""
    measured = _measured(results, rows)

    def ours(measure: str) -> Callable[[SummaryRow], str]:
        shown = whole if measure == "length" else percent
        return lambda row: shown((own := measured[row.condition, measure]).value) + numbers.bracketed(own, measure)

    def published(measure: str) -> Callable[[SummaryRow], str]:
        return lambda row: _published(results.plan.conditions[row.condition].published or {}, measure)

    columns: Columns = [CONDITION, ("items", lambda row: f"{row.n:,}")]
    for measure, heading in {"accuracy": "accuracy, %", "length": "length", "unanswered": "unanswered, %"}.items():
        columns += [(heading, ours(measure)), ("publ.", published(measure))]
    legend = ["Length is in characters. Unanswered is a share of the responses, and counts as wrong."]
    if any(row.comparison for row in rows):
        legend.append(numbers.bracketed_legend("the baseline", results.plan.margin))
    if any(row.published is not None for row in rows):
        legend.append("Publ. is the published figure.")
    title = f"Accuracy, length and unanswered responses ({results.plan.rule} rule)"
    is_extra = not any(results.plan.conditions[row.condition].published for row in rows)
    answered = [row for row in rows if row.n]
    return table(title, answered, columns, name="study", legend=" ".join(legend), is_extra=is_extra)


def _published(figures: dict[str, float], measure: str) -> str:
    figure = figures.get(measure)
    if figure is None or measure != "unanswered":
        return "" if figure is None else f"{figure:g}"
    items = figures.get("items")
    return rate(figure / items, int(items)) if items else f"{figure:g} responses"


def _measures(results: Results, target: str) -> TextTable:
    own = [row for row in results.measures if row.target == target]
    occurring = dict.fromkeys(row.measure for row in own if row.value or row.measure == results.measure)
    rows = [row for measure in occurring for row in own if row.measure == measure]

    counts = {"accuracy", "stated", "last-word", *OF_TEXTS, *(row.measure for row in rows if RECALL in row.measure)}

    def value(row: MeasureRow) -> str:
        if row.measure == "length":
            return number(row.value)
        return rate(row.value, row.responses) if row.measure in counts else percent(row.value)

    def interval(row: MeasureRow) -> str:
        return ", ".join(filter(None, (in_unit(row.measure, end) for end in (row.delta_low, row.delta_high))))

    columns: list[Column[MeasureRow]] = [
        ("measure", lambda row: measure_name(row.measure)),
        ("condition", lambda row: numbers.in_words(row.condition)),
        ("value", value),
        ("diff.", lambda row: in_unit(row.measure, row.delta)),
        ("95% CI", interval),
        ("verdict", lambda row: numbers.verdict_words(row.verdict)),
    ]
    legend = (
        "Length is in characters, and all else in %. Stated or last-word is the accuracy under the other scoring rule. "
        "Diff. is against the baseline, on the items that both have. A measure that is zero throughout is left out."
    )
    is_extra = set(occurring) <= {*counts, "macro-f1"}  # unless it has scores from a judge or a log
    return table("Every measure", rows, columns, 2, name="measures", legend=legend, is_extra=is_extra)


def _responses(results: Results, rows: Rows) -> TextTable:
    measured = _measured(results, rows)

    def cell(measure: str) -> Callable[[SummaryRow], str]:
        def text(row: SummaryRow) -> str:
            own = measured.get((row.condition, measure))
            if not own:
                return ""
            value = whole(own.value) if measure == "length" else rate(own.value, own.responses)
            return value + ("*" if own.verdict in ("more", "less") else "")

        return text

    nonzero = {own.measure for own in measured.values() if own.value}
    occurring = [measure for measure in ("run-on", "cut-off") if measure in nonzero]
    columns: Columns = [
        CONDITION,
        ("length", cell("length")),
        *((f"{measure}, %", cell(measure)) for measure in ("unanswered", *occurring)),
        ("refused", lambda row: number(row.texts.refused or None)),
        ("errors", lambda row: number(row.errors or None)),
        ("rationale length", lambda row: "" if results.about.is_imported else whole(row.rationale_length)),
    ]
    legend = (
        "Lengths are means, in characters. An unanswered response gives no answer that can be read, and counts as "
        "wrong. A * marks a significant difference from the baseline."
    )
    if occurring:
        legend += " A run-on goes on to invent another item. A response that is cut off reached the token limit."
    if not results.about.is_imported:
        legend += " Rationale length is that of the demonstrations' rationales."
    return table("Response length and unanswered responses", rows, columns, name="responses", legend=legend)


def _why(results: Results, target: str) -> TextTable:
    rows = [row for row in results.reasoning if row.target == target]
    columns: list[Column[ReasoningRow]] = [
        ("condition", lambda row: numbers.in_words(row.condition)),
        ("any reasoning", lambda row: rate(row.with_reasoning, row.n)),
        ("demos copy", lambda row: percent(row.demos_copied)),
        ("responses copy", lambda row: percent(row.copied)),
        ("like own", lambda row: percent(row.like_own)),
        ("like others", lambda row: percent(row.like_others)),
    ]
    legend = "Copy is the share of the reasoning's words that are taken from the item, three or more in a row."
    if any(row.like_own is not None for row in rows):
        legend += (
            " Like own is how closely responses follow the wording of their own demonstrations' rationales, and like "
            "others that of the other sources' rationales in the same draw: the overlap in word pairs, from 0 to 100."
        )
    has_reasoning = any(row.with_reasoning or row.demos_copied is not None for row in rows)
    title = "How much of the reasoning is copied, in %"
    return table(title, rows if has_reasoning else [], columns, name="why", legend=legend)


def _compression(rows: Rows) -> TextTable:
    measured = {row.condition: row.compressed for row in rows if row.compressed}
    columns: list[Column[str]] = [
        ("condition", numbers.in_words),
        ("prefix tokens", lambda name: number(measured[name].prefix_tokens)),
        ("ratio", lambda name: number(measured[name].compression)),
        ("cache, MB", lambda name: number(measured[name].cache_bytes / 1e6)),
        ("agrees with full, %", lambda name: percent(measured[name].agreement)),
        ("ms per item", lambda name: _milliseconds(measured[name].seconds_per_item)),
    ]
    title = "Compression"
    legend = (
        "The prefix is all that stands before the item, and is computed only once even in full. Ratio is its tokens in "
        "full over those kept. Agrees with full is the share of answers that are those given to the "
        "uncompressed prompt."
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
    title = "Votes, in %"
    legend = (
        "One sample and vote are accuracies. Confidence is the share of samples behind the answer. A tie goes to the "
        "answer that was sampled first."
    )
    return table(title, [row for row in rows if row.votes], columns, name="votes", legend=legend)


def _probabilities(rows: Rows) -> TextTable:
    measured = {row.condition: row.probabilities for row in rows if row.probabilities}
    columns: list[Column[str]] = [
        ("condition", numbers.in_words),
        ("confidence, %", lambda name: percent(measured[name].mean_confidence)),
        ("log-loss", lambda name: f"{measured[name].log_loss:.3f}"),
        ("calibration error", lambda name: percent(measured[name].calibration_error)),
    ]
    legend = (
        "Confidence is the mean probability of the answer given. Log-loss is in nats, and calibration error is how "
        "many points confidence lies from accuracy. Lower is better for both."
    )
    return table("Probabilities", list(measured), columns, name="probabilities", legend=legend)


def _classes(results: Results, rows: Rows) -> TextTable:
    shares = {row.condition: row.answers.predicted_share for row in rows}
    recalls = sorted((row for row in results.recalls if row.target == rows[0].target), key=lambda row: row.label)
    columns: list[Column[Recall]] = [
        ("class", lambda row: row.label),
        ("condition", lambda row: numbers.in_words(row.condition)),
        ("recall", lambda row: rate(row.recall, row.responses)),
        ("share of answers", lambda row: percent(shares[row.condition].get(row.label, 0))),
    ]
    legend = "Recall is the accuracy on the items of that class. The share is how often the class was the answer."
    return table("Recall of each class, in %", recalls, columns, 2, name="classes", legend=legend)


def _beside_controls(rows: Rows) -> Iterator[TextTable]:
    """A table for each score of rationales that has controls, such as `masked` with `masked_moved`."""
    for name in dict.fromkeys(name for row in rows for name in row.scores if f"{name}_moved" in row.scores):
        if name.startswith("demo_"):
            continue
        keys = {name: name, "moved": f"{name}_moved", "dummy": f"{name}_dummy", "demos": f"demo_{name}"}
        columns: Columns = [CONDITION, *((heading, _score(key)) for heading, key in keys.items())]
        columns.append(("scored, %", lambda row: percent(row.scores.get("with_rationale"))))
        legend = (
            "The judge's mean score, from 0 to 1, of the rationales in the responses. It means something only where it "
            "is above its controls: the same rationales moved to another item (of their class, if any), and a dummy "
            "that restates the item. Demos is the score of the demonstrations' rationales. Scored is the share of "
            "responses that have a rationale."
        )
        yield table(f"Rationales: {name}{_WHAT_IT_READS.get(name, '')}", rows, columns, name=name, legend=legend)


def _score(name: str) -> Callable[[SummaryRow], str]:
    return lambda row: two_decimals(row.scores.get(name))
