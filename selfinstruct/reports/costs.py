"""Whether a gain is worth its price: tokens, money and waiting for each item, and the helper's one-off work."""

from collections.abc import Iterator, Sequence

from selfinstruct.analysis.results import Results
from selfinstruct.analysis.summary import SummaryRow
from selfinstruct.core.errors import counted
from selfinstruct.reports.tables import CONDITION, Column, TextTable, percent, table, whole


def money(amount: float | None) -> str:
    """An amount in whatever currency the model's `price` is in."""
    if amount is None:
        return ""
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.4f}"


def tokens_of(results: Results, row: SummaryRow) -> float | None:
    """All that an item takes: prompt and response, for each of a vote's samples."""
    if row.costs.prompt_tokens is None:
        return None
    samples = results.manifest.conditions[row.condition].samples
    return samples * (row.costs.prompt_tokens + (row.texts.length_tokens or 0))


def unbeaten(prices: dict[str, float], accuracies: dict[str, float]) -> list[str]:
    """The conditions that no other matches in both price and accuracy while bettering one, cheapest first."""
    points = {name: (price, -accuracies[name]) for name, price in prices.items()}

    def is_beaten(own: tuple[float, float]) -> bool:
        return any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in points.values())

    return sorted((name for name, point in points.items() if not is_beaten(point)), key=points.__getitem__)


def cost_table(rows: Sequence[SummaryRow]) -> TextTable:
    def seconds(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    columns: list[Column[SummaryRow]] = [
        CONDITION,
        ("acc.", lambda row: percent(row.accuracy)),
        ("prompt tokens", lambda row: whole(row.costs.prompt_tokens)),
        ("response tokens", lambda row: whole(row.texts.length_tokens)),
        ("cost of 1,000", lambda row: money(row.costs.cost_per_1000)),
        ("median s", lambda row: seconds(row.costs.latency_p50)),
        ("p95 s", lambda row: seconds(row.costs.latency_p95)),
    ]
    known = [row for row in rows if row.costs.prompt_tokens is not None or row.costs.latency_p50 is not None]
    legend = ["Tokens are means for one request. A helper's work is not included."]
    if any(row.costs.cost_per_1000 is not None for row in known):
        legend.append("The cost of 1,000 items is in the currency of the model's price, with all of a vote's samples.")
    if any(row.costs.latency_p50 is not None for row in known):
        legend.append("Half of the requests took under the median, in seconds, and 95% under p95.")
    return table("What an item costs", known, columns, is_main=True).explained("cost", " ".join(legend))


def price_findings(results: Results) -> Iterator[str]:
    """Each target's largest real gain, with what it costs."""
    rows = {(row.target, row.condition): row for row in results.summary}
    for target in results.manifest.targets:
        gains = [
            (row.comparison.delta, row)
            for row in results.summary
            if row.target == target and row.comparison and row.comparison.verdict == "better"
        ]
        if not gains:
            continue
        gain, row = max(gains, key=lambda pair: pair[0])
        prices = _prices(results, row, rows[target, row.baseline or ""])
        if prices:
            where = f" on {target}" if len(results.manifest.targets) > 1 else ""
            yield f"For its gain of {percent(gain)} points{where}, {row.condition} takes {', and '.join(prices)}."


def _prices(results: Results, row: SummaryRow, baseline: SummaryRow) -> list[str]:
    own = row.costs
    other = baseline.costs
    samples, other_samples = (results.manifest.conditions[each.condition].samples for each in (row, baseline))
    prices = []
    if own.prompt_tokens is not None and other.prompt_tokens is not None:
        prices.append(f"{whole(own.prompt_tokens)} prompt tokens an item against {whole(other.prompt_tokens)}")
    if results.record.retrieves(row.condition) and not results.record.retrieves(baseline.condition):
        prices.append("other demonstrations for each item, which cannot be cached")
    if samples != other_samples:
        prices.append(f"{counted(samples, 'sample')} against {other_samples}")
    if own.cost_per_1000 is not None and other.cost_per_1000 is not None:
        prices.append(f"a cost of {money(own.cost_per_1000)} for 1,000 items against {money(other.cost_per_1000)}")
    return prices


def helper_notes(results: Results) -> Iterator[str]:
    for work in results.manifest.helpers:
        tokens = work.prompt_tokens + work.completion_tokens
        used = f" and {counted(tokens, 'token')}" if tokens else ""
        paid = "" if work.cost is None else f", costing {money(work.cost)}"
        yield (
            f"The helper {work.helper} wrote {counted(work.usable, 'usable rationale')} with "
            f"{counted(work.requests, 'request')}{used}{paid}. That is paid once, and not for each item."
        )
