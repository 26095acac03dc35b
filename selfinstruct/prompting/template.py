"""Render the named blocks of a task's Jinja template, or of the user's template on top of it."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.files import shipped
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.prompting.grammar import clause, is_clause, sentences
from selfinstruct.prompting.sandbox import Sandbox
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import LETTERS

_MAX_TEMPLATE_BYTES = 1_000_000
_FILE_ENDINGS = (".jinja", ".jinja2", ".j2", ".txt")


@cache
def _environment() -> Sandbox:
    environment = Sandbox(jinja2.FileSystemLoader(shipped("prompts")))
    environment.filters |= {"clause": clause, "sentences": sentences, "json": _json}
    environment.tests["clause"] = is_clause
    return environment


def _json(value: object) -> str:
    """Jinja's own `tojson` is for HTML, and would show a model `\\u00e9` for é."""
    return json.dumps(value, ensure_ascii=False)


def shipped_hashes() -> dict[str, str]:
    return {path.name: digest(path.read_text("utf-8")) for path in sorted(shipped("prompts").glob("*.*"))}


def template_text(written: str | None, locate: Callable[[str], Path]) -> str | None:
    """A template as the experiment gives it: a file's name, or the text itself."""
    if written and "{" not in written and written.endswith(_FILE_ENDINGS):
        return read_text(locate(written), _MAX_TEMPLATE_BYTES)
    return written


class PromptTemplate:
    """A task's template. Each of the user's `templates` overrides blocks of the one before."""

    def __init__(self, task: Task, *templates: str | None, labels: Sequence[str] = ()) -> None:
        self.task = task
        self.templates = [source for source in templates if source]
        self._template = _environment().get_template(task.template)
        for source in self.templates:
            self._template = _extended(self._template, source)
        self._constants = {
            "labels": labels or task.labels,
            "descriptions": task.descriptions,
            "headings": task.headings,
            "task_instruction": task.spec.instruction,
        }

    def render(self, block: str, example: Example | None = None, **values: Any) -> str:
        if example:
            options = dict(zip(LETTERS, example.options, strict=False))
            values = {**example.inputs, "inputs": example.inputs, "options": options, **values}
        try:
            return _environment().run(self._template, {**values, **self._constants, "_block": block}).strip()
        except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"template, block {block!r}: {error}. It may use: {', '.join(values)}.") from error


class PromptTemplates:
    """An experiment's templates, each compiled once for all the conditions that use it."""

    def __init__(self, task: Task, locate: Callable[[str], Path]) -> None:
        self.task = task
        self.locate = locate
        self._by_template: dict[str | None, PromptTemplate] = {}

    def of(self, condition: Condition) -> PromptTemplate:
        if condition.template not in self._by_template:
            texts = [template_text(written, self.locate) for written in (self.task.spec.template, condition.template)]
            self._by_template[condition.template] = PromptTemplate(self.task, *texts)
        return self._by_template[condition.template]


def _extended(parent: jinja2.Template, source: str) -> jinja2.Template:
    environment = _environment()
    try:
        blocks = environment.from_string(source).blocks
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"template {shortened(source, 30)!r}, line {error.lineno}: {error.message}") from error
    known = environment.get_template("base.jinja").blocks
    unknown = sorted(blocks.keys() - known.keys())
    if unknown:
        name = unknown[0]
        raise InputError(f"template {shortened(source, 30)!r}: there is no block {name!r}. {suggest(name, known)}")
    body = source if blocks else f"{{% block item %}}{source}{{% endblock %}}"
    name = f"_parent_{digest([source, id(parent)])[:12]}"  # each level needs a name of its own
    environment.globals[name] = parent
    return environment.metered(f"{{% extends {name} %}}{body}")
