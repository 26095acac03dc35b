"""The commands of the two learned parts: `gist` and `judge`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import selfinstruct
from selfinstruct.cli import flags
from selfinstruct.cli.output import show

gist = typer.Typer(help="Compress prefixes into a few tokens.", no_args_is_help=True, rich_markup_mode=None)
judge = typer.Typer(help="Score rationales.", no_args_is_help=True, rich_markup_mode=None)


@gist.command("train")
def gist_train(
    experiment: flags.Experiment,
    out: flags.HiddenText = None,
    target: flags.Target = None,
    helper: flags.Helper = None,
    limit: flags.HiddenCount = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
    set: flags.Set = None,
    allow_host: flags.AllowHost = None,
    trust_remote_code: flags.TrustRemoteCode = False,
) -> None:
    """Train what the experiment's `compress` conditions need, or carry on training it."""
    result = selfinstruct.gist_train(
        experiment,
        target=target,
        helper=helper,
        limit=limit,
        data_dir=data_dir,
        cache_dir=cache_dir,
        set=set,
        allow_host=allow_host,
        trust_remote_code=trust_remote_code,
    )
    show(result)


@judge.command("train")
def judge_train(
    experiment: flags.Experiment,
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
    target: flags.HiddenText = None,
    helper: flags.Helper = None,
    limit: flags.HiddenCount = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
    set: flags.Set = None,
    overwrite: flags.Overwrite = False,
    allow_host: flags.AllowHost = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    workers: flags.Workers = None,
    ray_address: flags.RayAddress = None,
) -> None:
    """Train a judge on the rationales of the experiment's pool."""
    result = selfinstruct.judge_train(
        experiment,
        rationale=rationale,
        column=column,
        ratings=ratings,
        examples=examples,
        epochs=epochs,
        encoder=encoder,
        reader=reader,
        out=out,
        target=target,
        helper=helper,
        limit=limit,
        data_dir=data_dir,
        cache_dir=cache_dir,
        set=set,
        overwrite=overwrite,
        allow_host=allow_host,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray_address=ray_address,
    )
    show(result)


@judge.command("score")
def judge_score(
    run: flags.RunFolder,
    judge: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME-judge.")] = None,
    format: flags.Format = "table",
) -> None:
    """Add `masked` and `quality` to a run's responses, demonstrations and report."""
    show(selfinstruct.judge_score(run, judge=judge), format)
