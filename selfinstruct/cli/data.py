"""The commands that take a data file."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import selfinstruct
from selfinstruct.cli import flags
from selfinstruct.cli.gate import Gate
from selfinstruct.cli.output import show, show_run
from selfinstruct.cli.streams import write_data


def data(
    source: Annotated[str, Argument(help="A file, SET:SPLIT or hf:OWNER/NAME:SPLIT.")],
    task: flags.Task = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the examples as JSON Lines.")] = False,
    encoding: flags.Encoding = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Show how a data source is read."""
    result = selfinstruct.data(source, task=task, encoding=encoding, data_dir=data_dir, cache_dir=cache_dir)
    from selfinstruct.core.files import json_lines

    if jsonl:
        write_data("".join(json_lines(result.records)))
    else:
        show(result)


def init(
    source: Annotated[str, Argument(help="Your labelled data.")],
    target: Annotated[
        str | None, Option(metavar="MODEL", help="The model to use as both helper and target, as BACKEND:MODEL.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The experiment file to write. By default the data's name, with .yaml."),
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of labels.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="A column that the model reads. Repeatable.")
    ] = None,
    options: Annotated[
        list[str] | None, Option("--option", metavar="COLUMN", help="A column of multiple-choice options. Repeatable.")
    ] = None,
    prompt: Annotated[
        Path | None, Option(metavar="FILE", help="A file with your own prompt, which becomes the baseline.")
    ] = None,
    set: Annotated[
        list[str] | None,
        Option(
            metavar="KEY.PATH=VALUE", help="Set a key that init would otherwise guess, such as task.labels. Repeatable."
        ),
    ] = None,
    encoding: flags.Encoding = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Write an experiment file for your labelled data."""
    path = selfinstruct.init(
        source,
        target=target,
        out=out,
        label=label,
        inputs=inputs,
        options=options,
        prompt=prompt,
        set=set,
        encoding=encoding,
        data_dir=data_dir,
        cache_dir=cache_dir,
    )
    print(f"Wrote {path}. Next: selfinstruct run {path}")


@flags.shared("overwrite", "all_tables", *flags.GATE)
def import_responses(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Tables of responses, or other tools' logs. The first is the baseline."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder to write.")],
    task: flags.Task = None,
    response: flags.Response = None,
    label: flags.Label = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column that identifies an item.")] = None,
    condition: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The column that names each row's condition. By default each file is one condition."
        ),
    ] = None,
    answer_field: flags.AnswerField = None,
    encoding: flags.Encoding = None,
    *,
    all_tables: bool,
    fail_if: list[str] | None,
    fail_under: float | None,
    **options: Any,
) -> None:
    """Compare responses made elsewhere, and save them as a run."""
    gate = Gate(fail_if, fail_under)
    options |= {"response": response, "label": label, "id": id, "condition": condition, "answer_field": answer_field}
    result = selfinstruct.import_responses(*files, out=out, task=task, encoding=encoding, **options)
    show_run(result, all_tables)
    gate.check(result)


def score(
    file: Annotated[Path, Argument(help="A table of responses and any labels, or another tool's log.")],
    task: flags.Task = None,
    response: flags.Response = None,
    label: flags.Label = None,
    answer_field: flags.AnswerField = None,
    encoding: flags.Encoding = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows to this file, with the answers read from them.")
    ] = None,
    format: flags.Format = "table",
) -> None:
    """Score a file of responses against their labels.

    Both scoring rules, stated and last-word, are shown.
    """
    scores = selfinstruct.score(
        file, task=task, response=response, label=label, answer_field=answer_field, encoding=encoding, out=out
    )
    show(scores, format)
