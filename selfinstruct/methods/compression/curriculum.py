"""The prompts to train on. Their items come from the demonstration pool, never from the test set."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

import yaml

from selfinstruct.core.errors import InputError
from selfinstruct.core.files import shipped
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Demonstration, Example, Prefix, Request
from selfinstruct.experiment.condition import Condition
from selfinstruct.methods.compression.conditions import Need
from selfinstruct.prompting.layout import Layout
from selfinstruct.prompting.wording import Wording, template_text
from selfinstruct.runs.study import Study

ITEMS_IN_A_LESSON = 4
_OWN_WORDING_SHARE = 4  # one prefix in this many is worded as the experiment words it

T = TypeVar("T")


@cache
def _variations() -> Any:
    return yaml.load((shipped("prompts") / "gist.yaml").read_text("utf-8"), yaml.BaseLoader)


class Curriculum:
    def __init__(self, study: Study, need: Need) -> None:
        self.study, self.need, self.pool = study, need, study.pool

    def groups(self) -> list[list[Request]]:
        """The requests of each lesson."""
        count = self.need.record["training"]["lessons"]
        if self.need.record["method"] == "gist":
            return [self.varied(number) for number in range(count)]
        items = self._items(self.need.demos, count * ITEMS_IN_A_LESSON, "soft")
        parts = (items[start : start + ITEMS_IN_A_LESSON] for start in range(0, len(items), ITEMS_IN_A_LESSON))
        return [self._requests(self.need.prefix, part) for part in parts]

    def varied(self, number: int, items: Sequence[Example] = (), draw: int = 0) -> list[Request]:
        """Prefix `number`: its own demonstrations, rationale source, wording and label names.

        Were all prefixes alike, the gist tokens could learn the task and ignore what precedes them.
        """

        def pick(what: str, choices: Sequence[T]) -> T:
            return choices[stable_hash("gist", number, what) % len(choices)]

        task, bank, layout = self.study.task, _variations(), self.need.layout
        sizes = self.need.record["training"].get("examples") or [max(2, len(task.labels))]
        condition = Condition(examples=pick("size", sizes))
        names = dict(zip(task.labels, task.labels, strict=True))
        if pick("own wording", range(_OWN_WORDING_SHARE)):
            renamed = pick("names", [task.labels, *(n for n in bank["labels"] if len(n) >= len(task.labels))])
            names = dict(zip(task.labels, renamed, strict=False))
            blocks = {
                "instruction": pick("instruction", bank["instructions"]),
                "response": pick("how", bank["responses"]),
            }
            source = "".join(f"{{% block {name} %}}{text}{{% endblock %}}" for name, text in blocks.items())
            own = template_text(task.spec.template, self.study.loaded.locate)
            layout = Layout(Wording(task, own, source, labels=list(names.values())), layout.format, layout.demos_as)

        drawn = self.pool.draw(condition, stable_hash("gist", number, draw))
        rationale = pick("rationale", ["none", "none", "dataset", "dataset", "dummy"])
        demos = []
        for example in drawn:
            dummy = self.need.layout.wording.render("dummy", example, label=example.label)
            text = {"none": None, "dataset": example.rationale or dummy, "dummy": dummy}[rationale]
            demos.append(Demonstration(example, names.get(example.label, example.label), text, rationale))
        return self._requests(layout.prefix(condition, demos), items or self._items(drawn, ITEMS_IN_A_LESSON, number))

    def _items(self, shown: Sequence[Example], count: int, purpose: object) -> list[Example]:
        size = sum(map(len, self.pool.rows.values()))
        drawn = self.pool.draw(Condition(examples=min(size, count + len(shown))), stable_hash("items", purpose))
        if not (items := [item for item in drawn if item.key not in {example.key for example in shown}]):
            raise InputError("Training needs rows of the pool that are not demonstrations, and there are none.")
        return items[:count]

    def _requests(self, prefix: Prefix, items: Sequence[Example]) -> list[Request]:
        return [Request(self.need.layout.prompt(prefix, item), self.need.sampling) for item in items]
