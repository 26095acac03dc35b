"""Which of a run's prompts is to label new rows."""

from dataclasses import dataclass

from selfinstruct.analysis.probabilities import label_bias
from selfinstruct.analysis.results import Results, task_of
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.rows import Response, RunRecord
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.runs.stored_prompts import rebuilt_prompt, stored_prompt


@dataclass(frozen=True)
class RunPrompt:
    """The prompt behind one of a run's responses, and the `reason` for taking it."""

    record: RunRecord
    response: Response
    reason: str

    @property
    def samples(self) -> int:
        return self.record.manifest.conditions[self.response.condition].samples

    def prompt(self) -> FewShotPrompt:
        """A fresh copy, since a prompt keeps the text of every item that it has shown."""
        prompt = stored_prompt(self.record, self.response) or rebuilt_prompt(self.record, self.response)
        item = next(item.example() for item in self.record.items if item.id == self.response.id)
        sent = self.record.prompt_of(self.response)
        if not prompt or prompt.request(item).prompt.messages != sent.messages:
            raise InputError(
                f"The folder does not hold all that is needed to write the prompt of {self.response.condition} again. "
                "If an earlier release wrote it, run its experiment once more: the responses are reused."
            )
        return prompt

    def bias(self) -> dict[str, float]:
        """What calibration took from this prompt's labels in the run. New rows have no say, so one row will do."""
        if self.prompt().decide != "calibrated":
            return {}
        cell = self.response.place, self.response.draw
        return label_bias(response for response in self.record.responses if (response.place, response.draw) == cell)

    def __str__(self) -> str:
        first = self.response
        return f"{first.condition}{self.reason}, with draw {first.draw} (seed {first.seed}), on {first.target}"


def pick_prompt(record: RunRecord, condition: str | None, target: str | None, draw: int | None) -> RunPrompt:
    """The named condition, or else a search's winner, or else the most accurate. Its first draw, unless one is named.

    The best draw is not taken: its lead on the test items is mostly luck.
    """
    manifest = record.manifest
    if not record.responses:
        raise InputError("The run has no responses yet, so it has no prompt to use.")
    if not task_of(manifest):
        raise InputError(f"The run's task {manifest.task['kind']!r} is not registered here. Call `register_task`.")
    reason = ""
    if manifest.search and not condition:
        condition = "searched"
        reason = ", the search's winner"
    rows = having(record.responses, "condition", condition)
    rows = having(rows, "target", target)
    if len({row.place for row in rows}) > 1:
        rows, reason = _most_accurate(record, rows)
    obstacle = _obstacle(record, rows[0].condition)
    if obstacle:
        raise InputError(f"{rows[0].condition} cannot label new rows: {obstacle}. Name another with --condition.")
    rows = having(rows, "draw", draw)
    return RunPrompt(record, min(rows, key=lambda row: row.draw), reason)


def having(rows: list[Response], flag: str, wanted: object) -> list[Response]:
    """The rows with the value that a flag names, or all of them if it names none."""
    if wanted is None:
        return rows
    field = "id" if flag == "item" else flag
    matching = [row for row in rows if str(getattr(row, field)) == str(wanted)]
    if not matching:
        present = dict.fromkeys(str(getattr(row, field)) for row in rows)
        raise InputError(f"--{flag} {wanted}: the run has no response for it. {suggest(str(wanted), present)}")
    return matching


def _most_accurate(record: RunRecord, rows: list[Response]) -> tuple[list[Response], str]:
    """The rows of the best target and condition. One that cannot serve, or is spoiled on purpose, comes last."""
    manifest = record.manifest
    places = {row.place for row in rows}
    entrants = [row for row in Results(record).summary if (row.target, row.condition) in places]
    usable = [row for row in entrants if not _obstacle(record, row.condition)]
    unspoiled = [row for row in usable if "corrupt" not in manifest.settings["conditions"][row.condition]]
    field = unspoiled or usable or entrants
    best = max(field, key=lambda row: row.accuracy or 0)
    among = "" if len(field) == len(entrants) else " of those that are fit for use"
    reason = f", the most accurate{among} ({best.accuracy or 0:.1%})"
    return [row for row in rows if row.place == (best.target, best.condition)], reason


def _obstacle(record: RunRecord, condition: str) -> str | None:
    if record.retrieves(condition):
        return "it picks demonstrations for each item from the pool, which a run folder does not hold"
    if "compress" in record.manifest.settings["conditions"][condition]:
        return "it is compressed, and a run folder holds only the full prompt"
    return None
