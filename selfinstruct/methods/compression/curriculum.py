"""The prompts to train on. Their items come from the demonstration pool, never from the test set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import yaml

from selfinstruct.core.errors import InputError
from selfinstruct.core.files import shipped
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Demonstration, Example, Prompt, Request
from selfinstruct.experiment.condition import Condition
from selfinstruct.methods.compression.artefacts import ArtefactSpec
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.pool import Pool
from selfinstruct.prompting.template import PromptTemplate, template_text
from selfinstruct.runs.study import Study

_BATCH_ITEMS = 4
_OWN_WORDING_SHARE = 4  # one prefix in this many is worded as the experiment words it

T = TypeVar("T")


@cache
def _variations() -> Any:
    return yaml.load((shipped("prompts") / "gist.yaml").read_text("utf-8"), yaml.BaseLoader)


def _pick(number: int, what: str, choices: Sequence[T]) -> T:
    return choices[stable_hash("gist", number, what) % len(choices)]


class Curriculum:
    def __init__(self, study: Study, spec: ArtefactSpec) -> None:
        self.study = study
        self.spec = spec

    def groups(self) -> list[list[Request]]:
        """The requests of each training batch."""
        count = self.spec.recipe["training"]["lessons"]
        if self.spec.recipe["method"] == "gist":
            return [self.varied(number) for number in range(count)]
        program = self.spec.program
        items = other_rows(self.study.pool, [demo.example for demo in program.demos], count * _BATCH_ITEMS, "soft")
        requests = [program.request(item) for item in items]
        return [requests[start : start + _BATCH_ITEMS] for start in range(0, len(requests), _BATCH_ITEMS)]

    def varied(self, number: int, items: Sequence[Example] = (), draw: int = 0) -> list[Request]:
        """Requests under prefix `number`, which has its own demonstrations, rationale source, wording and labels.

        Were all prefixes alike, the gist tokens could learn the task and ignore what precedes them.
        """
        task = self.study.task
        usual = self.spec.program
        sizes = self.spec.recipe["training"].get("examples") or [max(2, len(task.labels))]
        drawn = self.study.pool.draw(
            Condition(examples=_pick(number, "size", sizes)), stable_hash("gist", number, draw)
        )
        layout, names = self._reworded(number)
        source = _pick(number, "rationale", ["none", "none", "dataset", "dataset", "dummy"])
        demos = []
        for example in drawn:
            label = task.shown_label(example.label)
            dummy = usual.layout.template.render("dummy", example, label=label)
            rationale = {"none": None, "dataset": example.rationale or dummy, "dummy": dummy}[source]
            demos.append(Demonstration(example, names.get(label, label), rationale, source))
        prefix = replace(usual, layout=layout, phrasing=Phrasing(), demos=demos).prefix
        # Only the prefix varies: an item is always laid out as the experiment does it.
        requests = [usual.request(item) for item in items or other_rows(self.study.pool, drawn, _BATCH_ITEMS, number)]
        return [replace(request, prompt=Prompt(prefix, request.prompt.suffix)) for request in requests]

    def _reworded(self, number: int) -> tuple[Layout, dict[str, str]]:
        """A layout for prefix `number`, and the names that it gives the labels."""
        task = self.study.task
        usual = self.spec.program.layout
        if not _pick(number, "own wording", range(_OWN_WORDING_SHARE)):
            return usual, {}
        bank = _variations()
        label_sets = [task.labels, *(labels for labels in bank["labels"] if len(labels) >= len(task.labels))]
        names = dict(zip(task.labels, _pick(number, "names", label_sets), strict=False))
        blocks = {
            "instruction": _pick(number, "instruction", bank["instructions"]),
            "response": _pick(number, "how", bank["responses"]),
        }
        source = "".join(f"{{% block {name} %}}{text}{{% endblock %}}" for name, text in blocks.items())
        own = template_text(task.spec.template, self.study.file.locate)
        wording = PromptTemplate(task, own, source, labels=list(names.values()))
        return Layout(wording, usual.format, usual.demos_as), names


def other_rows(pool: Pool, shown: Sequence[Example], count: int, purpose: object) -> list[Example]:
    """Some rows of the pool, up to the number asked for, spread over the classes and not among those `shown`."""
    drawn = pool.draw(Condition(examples=min(len(pool.examples), count + len(shown))), stable_hash("items", purpose))
    taken = {example.key for example in shown}
    rows = [row for row in drawn if row.key not in taken]
    if not rows:
        raise InputError(
            "`compress` needs pool rows other than the demonstrations to train on, and the pool has none. Use a "
            "larger pool or fewer demonstrations."
        )
    return rows[:count]
