"""A trained judge: its folder, its two scores, and the scoring of a run's responses and demonstrations."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from selfinstruct.core.errors import InputError, counted, listed, refuse_newer
from selfinstruct.core.files import json_text, replacing, save_text
from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import Json
from selfinstruct.experiment.model import Model
from selfinstruct.methods.judge import quality
from selfinstruct.methods.judge.cases import Case, Texts, UnrelatedItems, named_cases, texts_of
from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.methods.judge.quality import Probabilities
from selfinstruct.methods.judge.reader import Reader
from selfinstruct.models.backend import Permissions
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.prompting.template import PromptTemplate
from selfinstruct.runs.record import RunRecord
from selfinstruct.tasks.base import Task

FORMAT_VERSION = 1
RECORD = "judge.json"
_KEYS = {"id", "labels", "inputs", "about", "trained_on", "commonness", "fit", "reader", "merit"}
_TEXTS_AT_A_TIME = 2000


class Judgement(NamedTuple):
    masked: Probabilities
    fit: Probabilities
    merit: Probabilities

    @property
    def quality(self) -> Probabilities:
        return self.fit * self.merit


@dataclass
class Judge:
    task: Task
    classifier: Classifier
    record: dict[str, Any]

    def score(self, cases: Sequence[Case]) -> Judgement:
        if not cases:
            return Judgement(*np.empty((3, 0)))
        record = self.record
        masked = self.classifier.gold(cases)
        merit = quality.merit(record["merit"], self.evidence(cases, masked)) if record["merit"] else masked
        return Judgement(masked, quality.fit(record["fit"], cases, record["commonness"]), merit)

    def evidence(self, cases: Sequence[Case], masked: Probabilities) -> quality.Evidence:
        readings = self.reader.read(cases)
        return quality.evidence(cases, masked, readings, self.record["labels"], self.record["commonness"])

    @cached_property
    def reader(self) -> Reader:
        model = Model(backend="transformers", **self.record["reader"])
        return Reader(Transformers(model, Permissions(), Path()), PromptTemplate(self.task))

    def save(self, folder: Path) -> None:
        """Write the folder. A judge that is there already is replaced only once this one is complete."""
        earlier = folder.with_name(f".{folder.name}.earlier")
        with replacing(folder) as draft:
            self.classifier.save(draft / "classifier")
            with (draft / "classifier" / "model.safetensors").open("rb") as weights:
                self.record["id"] = digest([hashlib.file_digest(weights, "sha256").hexdigest(), self.record])[:16]
            save_text(draft / RECORD, json_text({"format_version": FORMAT_VERSION, **self.record}))
            if folder.exists():  # a rename cannot replace an existing folder
                shutil.rmtree(earlier, ignore_errors=True)
                folder.rename(earlier)
        shutil.rmtree(earlier, ignore_errors=True)

    @classmethod
    def load(cls, folder: Path, task: Task) -> Self:
        record = read_record(folder)
        for key, own in (("labels", task.labels), ("inputs", task.inputs)):
            if record[key] != list(own):
                raise InputError(
                    f"{folder}: this judge's {key} are {listed(record[key])}, not {listed(own)}. Train a judge on "
                    "this run's task."
                )
        return cls(task, Classifier(folder / "classifier", task), record)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        refuse_newer(folder, "judge", record["format_version"], FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError) as error:
        advice = "Make one with `selfinstruct judge train EXPERIMENT`, or name its folder with --judge."
        raise InputError(f"{folder}: there is no judge here. {advice}") from error
    except (ValueError, KeyError, TypeError):
        record = {}
    if _KEYS - record.keys():
        raise InputError(f"{folder / RECORD}: it is damaged. Train the judge again, with --overwrite.")
    return dict(record)


def judgements(judge: Judge, record: RunRecord) -> Iterator[dict[str, Json]]:
    """Yield rows of scores, in chunks, for the record's texts that have not been judged yet."""
    trained_on = set(judge.record["trained_on"])
    seen = [item.id for item in record.items if item.key in trained_on]
    if seen:
        raise InputError(
            f"The judge was trained on {counted(len(seen), 'test item')} of this run ({listed(seen, 3)}). Train a new "
            "judge with this run's experiment."
        )
    texts = texts_of(record, judge.task)
    unrelated = UnrelatedItems(record.items)
    keys = [key for key in texts if key not in record.judged]
    keys.sort(key=lambda key: texts[key][0].key)  # the reader computes an item once for all its texts
    for start in range(0, len(keys), _TEXTS_AT_A_TIME):
        part = {key: texts[key] for key in keys[start : start + _TEXTS_AT_A_TIME]}
        scores = _scores(judge, part, unrelated)
        yield {key: {"text": key, "trained_on": part[key][0].key in trained_on, **scores[key]} for key in part}


def _scores(judge: Judge, texts: Texts, unrelated: UnrelatedItems) -> dict[str, dict[str, float]]:
    """Each text's scores and those of its controls, under their stored names."""
    wording = PromptTemplate(judge.task)
    asked: list[tuple[str, str, Case]] = []
    for key, (example, text) in texts.items():
        asked += [(key, ending, case) for ending, case in named_cases(example, text, unrelated, wording).items()]
    judged = judge.score([case for _, _, case in asked])
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for (key, ending, _), masked, product in zip(asked, judged.masked, judged.quality, strict=True):
        scores[key][f"masked{ending}"] = round(float(masked), 5)
        scores[key][f"quality{ending}"] = round(float(product), 5)
    return scores
