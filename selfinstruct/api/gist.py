"""`gist train`."""

from typing import Unpack

from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, require_extra
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.reports.tables import Document
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.study import Options, Study, load_with


def gist_train(experiment: ExperimentSource, **options: Unpack[Options]) -> Summary:
    """Train the gist tokens and soft prompts that the `compress` conditions need, unless the cache has them."""
    require_extra("local", "`gist train`")
    from selfinstruct.methods.compression.serving import CompressedConditions
    from selfinstruct.methods.compression.training import train_missing

    with Study(load_with(experiment, options), options) as study:
        methods = {variant.condition.compress.method for variant in study.variants if variant.condition.compress}
        if not methods & {"gist", "soft"}:
            raise InputError(f"{study.file.origin}: no condition has `compress` with the method gist or soft.")
        study.models.engines.cluster = None  # training needs the model in this process
        specs = CompressedConditions(study).specs(design_of(study))
        trained = train_missing(specs, study)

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
