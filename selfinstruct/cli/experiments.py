"""The commands that take an experiment."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import selfinstruct
from selfinstruct.cli import flags
from selfinstruct.cli.gate import Gate
from selfinstruct.cli.output import show, show_run
from selfinstruct.core.errors import log


def run(
    context: typer.Context,
    experiment: flags.Experiment,
    out: flags.Out = None,
    target: flags.Target = None,
    helper: flags.Helper = None,
    limit: flags.Limit = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
    set: flags.Set = None,
    overwrite: flags.Overwrite = False,
    allow_host: flags.AllowHost = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    workers: flags.Workers = None,
    ray_address: flags.RayAddress = None,
    all_tables: flags.AllTables = False,
    fail_if: flags.FailIf = None,
    fail_under: flags.FailUnder = None,
) -> None:
    """Both `run` and `search`, which take the same flags."""
    gate = Gate(fail_if, fail_under)
    command = selfinstruct.search if context.info_name == "search" else selfinstruct.run
    result = command(
        experiment,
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
    show_run(result, all_tables, gate)


def plan(
    experiment: flags.Experiment,
    prompts: Annotated[bool, Option("--prompts", help="Also print one prompt for each condition.")] = False,
    format: flags.Format = "table",
    out: flags.HiddenText = None,
    target: flags.Target = None,
    helper: flags.Helper = None,
    limit: flags.Limit = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
    set: flags.Set = None,
    overwrite: flags.HiddenOverwrite = False,
    allow_host: flags.HiddenTexts = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    workers: flags.HiddenCount = None,
    ray_address: flags.HiddenText = None,
    all_tables: flags.HiddenAllTables = False,
    fail_if: flags.HiddenTexts = None,
    fail_under: flags.HiddenText = None,
) -> None:
    """Show what a run would send and cost. Calls no model."""
    from selfinstruct.reports.formats import without_escape_codes

    result = selfinstruct.plan(
        experiment,
        target=target,
        helper=helper,
        limit=limit,
        data_dir=data_dir,
        cache_dir=cache_dir,
        set=set,
        trust_remote_code=trust_remote_code,
    )
    if prompts:
        for (name, condition), prompt in result.prompts.items():
            turns = [f"[{message['role']}]\n{message['content']}" for message in prompt.messages]
            text = "\n".join(turns) if prompt.prefix.chat else prompt.text
            print(without_escape_codes(f"=== {name}: {condition} ===\n{text}\n"))
    show(result, format)


def rationales(
    experiment: flags.Experiment,
    sheet: Annotated[Path | None, Option(metavar="FILE", help="Write a CSV for a person to fill in instead.")] = None,
    format: flags.Format = "table",
    out: flags.HiddenText = None,
    target: flags.Target = None,
    helper: flags.Helper = None,
    limit: flags.Limit = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
    set: flags.Set = None,
    allow_host: flags.AllowHost = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    workers: flags.Workers = None,
    ray_address: flags.RayAddress = None,
) -> None:
    """Run the helper stage alone, or write a sheet for a person."""
    result = selfinstruct.rationales(
        experiment,
        sheet=sheet,
        target=target,
        helper=helper,
        limit=limit,
        data_dir=data_dir,
        cache_dir=cache_dir,
        set=set,
        allow_host=allow_host,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray_address=ray_address,
    )
    show(result, format)
    if not result.complete:
        log.error("Error: the helper left some rationales unwritten.")
        raise typer.Exit(1)
