"""The command that labels new rows."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from selfinstruct.cli import flags
from selfinstruct.core.errors import log


def predict(
    run: flags.RunFolder,
    file: Annotated[str, Argument(help="A table with the task's inputs. It needs no labels.")],
    out: Annotated[Path, Option(metavar="FILE", help="It ends in .csv, .tsv, .xlsx, .jsonl or .parquet.")],
    condition: Annotated[
        str | None, Option(metavar="NAME", help="By default a search's winner, or else the most accurate.")
    ] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Where the run has several.")] = None,
    draw: Annotated[int | None, Option(metavar="N", help="The draw of demonstrations. By default the first.")] = None,
    cache_dir: flags.CacheDir = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Override a key of `target` or `budget`. Repeatable.")
    ] = None,
    allow_host: flags.AllowHost = None,
    trust_remote_code: flags.TrustRemoteCode = False,
    workers: flags.Workers = None,
    ray_address: flags.RayAddress = None,
) -> None:
    """Label new rows with a run's prompt."""
    from selfinstruct.api.predict import predict_into

    job = predict_into(
        run,
        file,
        out,
        condition=condition,
        target=target,
        draw=draw,
        cache_dir=cache_dir,
        set=set,
        allow_host=allow_host,
        trust_remote_code=trust_remote_code,
        workers=workers,
        ray_address=ray_address,
    )
    print(f"Wrote {out}.", *job.outcome(), sep="\n")
    if job.predictor.gaps.failed:
        log.error("Error: some requests failed. The same command sends only those again.")
        raise typer.Exit(1)
