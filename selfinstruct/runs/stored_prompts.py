"""A finished run's prompts, loaded from its folder."""

from selfinstruct.analysis.results import task_of
from selfinstruct.core.manifest import PromptSettings
from selfinstruct.core.rows import Response, RunRecord
from selfinstruct.core.types import Demonstration
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Generation
from selfinstruct.prompting.prompt import FewShotPrompt


def stored_prompt(record: RunRecord, response: Response) -> FewShotPrompt | None:
    """The prompt behind a response. None if its task is not registered, or the first release wrote the folder."""
    settings = record.manifest.prompts.get(response.target, {}).get(response.condition)
    return _loaded(record, response, settings) if settings else None


def rebuilt_prompt(record: RunRecord, response: Response) -> FewShotPrompt | None:
    """The prompt as far as a folder of the first release describes it, which is without the user's templates."""
    target = record.manifest.settings["target"][response.target]
    stored = record.manifest.settings["conditions"][response.condition]
    condition = Condition.model_validate({key: stored[key] for key in ("samples", "temperature") if key in stored})
    settings = PromptSettings(
        format=target["format"],
        demos_as=target["demos_as"],
        templates=[],
        phrasing={key: stored[key] for key in ("instruction", "answer", "reminder") if key in stored},
        generation=condition.adjusted(Generation(**target["generation"])).model_dump(),
    )
    return _loaded(record, response, settings)


def _loaded(record: RunRecord, response: Response, settings: PromptSettings) -> FewShotPrompt | None:
    task = task_of(record.manifest)
    if not task:
        return None
    rows = [demo for demo in record.demos if (demo.condition, demo.draw) == (response.condition, response.draw)]
    demos = [Demonstration(row.example(), row.shown_label, row.rationale, row.source) for row in rows]
    return FewShotPrompt.load(settings, task, demos, response.seed)
