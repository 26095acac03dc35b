"""The experiment's `task`: which columns are read, and what an answer is."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from selfinstruct.experiment.validation import Section, Text, Texts, refusal

ANY_FIELD = "*"  # as an `answer_field`: the response must be JSON, and its field for the answer is found


def _labels_with_aliases(labels: Any) -> Any:
    if isinstance(labels, list):
        if not all(isinstance(label, str | int | float) for label in labels):
            raise refusal("give a list of names, or a mapping from each name to its aliases.")
        if len(set(labels)) < len(labels):
            raise refusal("a label is listed twice.")
        return {label: [] for label in labels}
    if isinstance(labels, dict):
        return {label: [] if aliases is None else aliases for label, aliases in labels.items()}
    return labels


Labels = Annotated[
    dict[Text, Texts],
    BeforeValidator(_labels_with_aliases, json_schema_input_type=list[str | int] | dict[str, Texts | None]),
]


class TaskSpec(Section):
    kind: Text = "classification"
    """nli, math, text, or a task registered from Python. `task: nli` is short for `task: {kind: nli}`."""
    inputs: Texts | None = None
    """The columns that the model reads."""
    label: Text | None = None
    """The column of right answers."""
    labels: Labels | None = None
    """The classes, each with any aliases and integer codes. By default the classes found in the data."""
    descriptions: dict[Text, Text] | None = None
    """What some or all of the classes mean. The prompt lists these."""
    options: Texts | None = None
    """Multiple choice: one column with a list of options, or a column for each option."""
    first_option: Annotated[int, Field(ge=0, le=1)] | None = None
    """For multiple choice where the label is an option's number: the number of the first option, 0 or 1."""
    rationale: Text | None = None
    """The column that `rationale: dataset` reads."""
    cluster: Text | None = None
    """A column whose equal values mark items that are not independent."""
    id: Text | None = None
    answer_field: Text | None = None
    """Responses are JSON, with the answer in this field."""
    rubric: Text | None = None
    """For a text task: what a good response does. The experiment's `grader` scores each response against it."""
    instruction: Text | None = None
    system: Text | None = None
    """A system message for every condition that has no prompt file."""
    template: Text | None = None
    """The prompt template: a Jinja file, or its text."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, dict) and not value.keys() & {"kind", "inputs", "labels", "options"}:
            return {"kind": "nli", **value}  # it only adjusts the default task
        return {"kind": value} if isinstance(value, str) else value
