"""`gist train`."""

from typing import Unpack

from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, RunError
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.methods.compression.serving import CompressedConditions
from selfinstruct.reports.tables import Document
from selfinstruct.runs.designs import design_of
from selfinstruct.runs.options import Options, load_with, open_models
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.study import open_study


def gist_train(experiment: ExperimentSource, **options: Unpack[Options]) -> Summary:
    """Train each artefact that the experiment's `compress` conditions need and the cache folder lacks."""
    from selfinstruct.methods.compression.training import train_missing

    study = open_study(load_with(experiment, options), options)
    methods = {variant.condition.compress.method for variant in study.variants if variant.condition.compress}
    if not methods - {"cut"}:
        raise InputError(f"{study.loaded.origin}: no condition has `compress` with the method gist or soft.")
    assignments = design_of(study).assignments()
    with open_models(study.loaded, options) as models:
        models.cluster = None  # training needs the model in this process
        prompter = Prompter(study, assignments, models)
        compressed = CompressedConditions(prompter, assignments)
        prompter.write_rationales(assignments)
        specs = compressed.specs()
        trained = train_missing(specs, study, models)
    if prompter.writer.failed:
        raise RunError(f"Not all is trained, for want of {prompter.writer.failures()}")

    rows = []
    notes = []
    for spec in specs:
        method, tokens = spec.recipe["method"], spec.recipe["tokens"]
        is_new = spec.path in trained
        rows.append(
            {"target": spec.model.title, "method": method, "tokens": tokens, "path": str(spec.path), "new": is_new}
        )
        notes.append(f"{method}, {tokens} tokens, {'trained' if is_new else 'already there'}: {spec.path}")
    return Summary(rows, Document(study.experiment.name, [], notes))
