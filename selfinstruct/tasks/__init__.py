"""The kinds of task, by the names that an experiment file uses."""

from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.registry import Registry
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.tasks.base import Task
from selfinstruct.tasks.choice import Choice
from selfinstruct.tasks.classification import Classification, Nli
from selfinstruct.tasks.math import Math
from selfinstruct.tasks.reply import Reply
from selfinstruct.tasks.text import FreeText

TASKS = Registry("selfinstruct.tasks", {"nli": Nli, "math": Math, "classification": Classification, "text": FreeText})


def register_task(name: str, task: type[Task]) -> None:
    """Register a `Task` subclass, so that experiments can use it as `task: NAME`."""
    TASKS[name] = task


def make_task(spec: TaskSpec) -> Task:
    if spec.kind not in TASKS:
        raise InputError(f"task: there is no task {spec.kind!r}. {suggest(spec.kind, TASKS)}")
    if spec.options and (spec.labels or spec.kind != "classification"):
        raise InputError("task.options: multiple choice takes no `labels` or `kind`; its labels are letters.")
    if spec.labels and spec.kind == "math":
        raise InputError("task.labels: a math task's answers are numbers, so it takes no labels.")
    if spec.labels and TASKS[spec.kind] is FreeText:
        raise InputError("task.labels: a text task's answers are free text, so it takes no labels.")
    if spec.rubric and spec.kind != "text":
        raise InputError("task.rubric: a grader scores free text. Set `kind: text`, or remove the rubric.")
    if spec.rubric:
        return Reply(spec)
    task: Task = Choice(spec) if spec.options else TASKS.resolve(spec.kind)(spec)
    if spec.descriptions and not task.labels:
        raise InputError("task.descriptions: these describe classes, and this task has none.")
    return task
