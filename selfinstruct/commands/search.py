"""`search`."""

from functools import partial
from pathlib import Path
from typing import Unpack

from selfinstruct.commands.run import Run
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.running.runner import earlier_run, run_study
from selfinstruct.running.study import Options, Study, load_with
from selfinstruct.searching.finalists import with_finalists
from selfinstruct.searching.search import SearchedDemonstrations
from selfinstruct.store.folder import RunFolder


def search(
    experiment: ExperimentSource, *, out: str | Path | None = None, overwrite: bool = False, **options: Unpack[Options]
) -> Run:
    """Choose a prompt on the development split, then test it once. `manifest["search"]` has the rounds."""
    study = Study(with_finalists(load_with(experiment, options)), options)
    folder = RunFolder(Path(out or Path("results") / f"{study.experiment.name}-search").expanduser())
    winners = earlier_run(folder, overwrite).manifest.get("search", {}).get("winners_tested", [])
    choose = partial(SearchedDemonstrations, earlier_winners=winners)
    return Run(folder.path, run_study(study, folder, overwrite, choose))
