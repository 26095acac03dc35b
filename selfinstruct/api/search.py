"""`search`."""

from pathlib import Path
from typing import Unpack

from selfinstruct.api.run import Run
from selfinstruct.api.setup import prompter_for
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.methods.search.design import Halving
from selfinstruct.methods.search.finalists import with_finalists
from selfinstruct.runs.designs import design_of
from selfinstruct.runs.folder import RunFolder
from selfinstruct.runs.options import Options, load_with, open_models
from selfinstruct.runs.runner import run_design
from selfinstruct.runs.study import open_study


def search(
    experiment: ExperimentSource, *, out: str | Path | None = None, overwrite: bool = False, **options: Unpack[Options]
) -> Run:
    """Choose a prompt on the development split, then test it once. `manifest["search"]` has the rounds."""
    study = open_study(with_finalists(load_with(experiment, options)), options)
    test = design_of(study)
    folder = RunFolder(Path(out or Path("results") / f"{study.experiment.name}-search").expanduser())
    with open_models(study.loaded, options) as models:
        results = run_design(Halving(test), prompter_for(test, models), folder, overwrite)
    return Run(folder.path, results)
