"""The helper's several rationales for each demonstration."""

from collections.abc import Sequence
from dataclasses import replace

from selfinstruct.core.errors import RunError
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.model import Generation
from selfinstruct.experiment.schema import Search
from selfinstruct.methods.search.entrants import Candidates
from selfinstruct.prompting.sources.writing import Brief
from selfinstruct.runs.prompter import Prompter


def write_candidates(usual: Brief, examples: Sequence[Example], search: Search, prompter: Prompter) -> Candidates:
    """The usable candidates. The first is the rationale that `run` uses, and the others are sampled."""
    generation = usual.helper.generation.overridden_by(Generation(temperature=search.temperature))
    sampling = usual.helper.model_copy(update={"generation": generation})
    briefs = [replace(usual, helper=sampling if n else usual.helper, candidate=n) for n in range(search.candidates)]
    jobs = {example.id: [prompter.writer.job(brief, example) for brief in briefs] for example in examples}
    prompter.writer.write(prompter.models)

    usable: dict[str, dict[int, Demonstration]] = {name: {} for name in jobs}
    for name, own in jobs.items():
        for number, job in enumerate(own):
            if job.request_failed:  # the next try might give another winner
                raise RunError(f"A candidate for {name} {job.problem}. The same command retries it.")
            if job.rationale is not None:
                label = prompter.study.task.shown_label(job.example.label)
                source = f"helper {usual.helper.title}, candidate {number}"
                usable[name][number] = Demonstration(job.example, label, job.rationale, source)
    return usable
