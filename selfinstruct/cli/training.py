"""The commands of the two learned parts: `gist` and `judge`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import selfinstruct
from selfinstruct.cli.flags import ALL, Experiment, Format, RunFolder, taking, without

gist = typer.Typer(help="Compress prefixes into a few tokens.", no_args_is_help=True, rich_markup_mode=None)
judge = typer.Typer(help="Score rationales.", no_args_is_help=True, rich_markup_mode=None)


@gist.command("train")
@taking(ALL - {"overwrite", "workers", "ray_address"}, hidden={"limit", "out"})
def gist_train(experiment: Experiment, **options: Any) -> None:
    """Train what the experiment's `compress` conditions need, or carry on training it."""
    print(selfinstruct.gist_train(experiment, **without(options, "out")), end="")


@judge.command("train")
@taking(ALL - {"out"}, hidden={"target", "limit"})
def judge_train(
    experiment: Experiment,
    rationale: Annotated[
        str | None, Option(metavar="SOURCE", help="dataset, helper or a file. By default dataset, if it has any.")
    ] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="The file's column of rationales.")] = None,
    ratings: Annotated[Path | None, Option(metavar="FILE", help="People's verdicts, for `quality` to learn.")] = None,
    examples: Annotated[int | None, Option(min=1, metavar="N", help="Use at most N of the pool's rationales.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="By default 1, and more for a small pool.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="The model to fine-tune, if not DistilBERT.")] = None,
    reader: Annotated[str | None, Option(metavar="MODEL", help="With --ratings: if not SmolLM2-135M.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME-judge.")] = None,
    **options: Any,
) -> None:
    """Train a judge on the rationales of the experiment's pool."""
    print(selfinstruct.judge_train(**without(locals(), "options"), **options), end="")


@judge.command("score")
def judge_score(
    run: RunFolder,
    judge: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME-judge.")] = None,
    format: Format = "table",
) -> None:
    """Add `masked` and `quality` to a run's responses, demonstrations and report."""
    print(selfinstruct.judge_score(run, judge=judge).render(format), end="")
