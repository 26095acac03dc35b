"""A finished run's prompts, loaded from its folder."""

from selfinstruct.analysis.results import task_of
from selfinstruct.core.rows import Response, RunRecord
from selfinstruct.core.types import Demonstration
from selfinstruct.prompting.prompt import FewShotPrompt


def stored_prompt(record: RunRecord, response: Response) -> FewShotPrompt | None:
    """The prompt behind a response. None if its task is not registered, or the first release wrote the folder."""
    settings = record.manifest.prompts.get(response.target, {}).get(response.condition)
    task = task_of(record.manifest)
    if not (settings and task):
        return None
    rows = [demo for demo in record.demos if (demo.condition, demo.draw) == (response.condition, response.draw)]
    demos = [Demonstration(row.example(), row.shown_label, row.rationale, row.source) for row in rows]
    return FewShotPrompt.load(settings, task, demos, response.seed)
