"""A trained judge: its two scores, and its folder."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from selfinstruct.core.errors import InputError, listed, refuse_newer
from selfinstruct.core.files import json_text, save_text
from selfinstruct.core.hashing import digest
from selfinstruct.experiment.model import Model
from selfinstruct.methods.judge import quality
from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.methods.judge.quality import Probabilities
from selfinstruct.methods.judge.reader import Reader
from selfinstruct.models.backend import Permissions
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.prompting.wording import Wording
from selfinstruct.tasks.base import Task

FORMAT_VERSION = 1
RECORD = "judge.json"
_KEYS = {"id", "labels", "inputs", "about", "trained_on", "commonness", "fit", "reader", "merit"}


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
        impressions = self.reader.read(cases)
        return quality.evidence(cases, masked, impressions, self.record["labels"], self.record["commonness"])

    @cached_property
    def reader(self) -> Reader:
        model = Model(backend="transformers", **self.record["reader"])
        return Reader(Transformers(model, Permissions(), Path()), Wording(self.task))

    def save(self, folder: Path) -> None:
        """An earlier judge stays whole until this one is."""
        draft, earlier = (folder.with_name(f".{folder.name}.{ending}") for ending in ("draft", "earlier"))
        for leftover in (draft, earlier):
            shutil.rmtree(leftover, ignore_errors=True)
        self.classifier.save(draft / "classifier")
        with (draft / "classifier" / "model.safetensors").open("rb") as weights:
            self.record["id"] = digest([hashlib.file_digest(weights, "sha256").hexdigest(), self.record])[:16]
        save_text(draft / RECORD, json_text({"format_version": FORMAT_VERSION, **self.record}))
        if folder.exists():
            folder.rename(earlier)
        draft.rename(folder)
        shutil.rmtree(earlier, ignore_errors=True)

    @classmethod
    def load(cls, folder: Path, task: Task) -> Self:
        record = read_record(folder)
        for key, own in (("labels", task.labels), ("inputs", task.inputs)):
            if record[key] != list(own):
                raise InputError(f"{folder}: this judge's {key} are {listed(record[key])}, not {listed(own)}.")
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
