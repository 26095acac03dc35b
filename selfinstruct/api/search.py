"""`search`."""

from functools import partial
from pathlib import Path
from typing import Unpack

from selfinstruct.api.run import Run
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.methods.search.finalists import with_finalists
from selfinstruct.methods.search.search import SearchedDemonstrations
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.runner import earlier_run, run_study
from selfinstruct.runs.study import Options, Study, load_with


def search(
    experiment: ExperimentSource, *, out: str | Path | None = None, overwrite: bool = False, **options: Unpack[Options]
) -> Run:
    """Choose a prompt on the development split, then test it once. `manifest["search"]` has the rounds."""
    study = Study(with_finalists(load_with(experiment, options)), options)
    folder = RunFolder(Path(out or Path("results") / f"{study.experiment.name}-search").expanduser())
    winners = earlier_run(folder, overwrite).manifest.get("search", {}).get("winners_tested", [])
    choose = partial(SearchedDemonstrations, earlier_winners=winners)
    return Run(folder.path, run_study(study, folder, overwrite, choose))
