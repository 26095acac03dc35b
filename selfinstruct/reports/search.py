"""What a search found on the development split, kept apart from what the test split says."""

from collections.abc import Iterator

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted
from selfinstruct.core.manifest import SearchNote
from selfinstruct.reports.tables import TextTable, percent


def search_table(search: SearchNote) -> TextTable:
    rows = []
    for number, round in enumerate(search.rounds, start=1):
        right = dict(round.right)
        shares = [percent(count / round.items) for count in (max(right.values()), right[0], min(right.values()))]
        rows.append([str(number), str(round.entrants), f"{round.items:,}", *shares])
    title = "Development. Accuracy in % (the best is flattered by being chosen here)"
    header = ["round", "prompts", "items", "best", "unsearched", "worst"]
    legend = "Each round tries the best prompts of the last on more development items."
    return TextTable(title, header, rows, is_main=True, name="search", legend=legend)


def search_notes(search: SearchNote) -> Iterator[str]:
    size = len(search.entrants)
    yield (
        f"{counted(size, 'prompt')} competed with {search.requests:,} of a budget of {search.budget:,} requests. "
        f"Trying each on all {search.development_items:,} development items would take "
        f"{size * search.development_items:,}."
    )
    if search.unusable_candidates:
        yield f"{counted(search.unusable_candidates, 'candidate')} failed the helper's checks, and did not compete."


def search_warnings(search: SearchNote) -> Iterator[str]:
    if len(search.winners_tested) > 1:
        yield (
            f"Warning: {len(search.winners_tested)} different winners have now met the test split in this folder. "
            "If you keep the best of them, its test figures are flattered too."
        )


def search_finding(search: SearchNote, results: Results) -> str:
    if not search.winner:
        return "The search found nothing: no prompt beat the unsearched one on the development split."
    tested = next((row.comparison for row in results.summary if row.condition == "searched"), None)
    if results.manifest.status != "complete" or tested is None:
        return "The search has a winner, but its test is not complete."
    if tested.verdict == "better":
        return "The search found a better prompt: its winner's lead held on the test split."
    return "The search found nothing: its winner's lead on the development split was not confirmed on the test split."
