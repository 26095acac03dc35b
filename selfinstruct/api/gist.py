"""`gist train`."""

from typing import Unpack

from selfinstruct.api.summary import Summary
from selfinstruct.core.errors import InputError, RunError
from selfinstruct.experiment.load import ExperimentSource
from selfinstruct.experiment.local_settings import VLLM_OPTIONS
from selfinstruct.experiment.model import Model
from selfinstruct.methods.compression.conditions import Compressions
from selfinstruct.models.completer import Completer
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.reports.tables import Document
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.study import Options, Study


def gist_train(experiment: ExperimentSource, **options: Unpack[Options]) -> Summary:
    """Train each artefact that the experiment's `compress` conditions need and the cache folder lacks."""
    from selfinstruct.methods.compression.curriculum import Curriculum
    from selfinstruct.methods.compression.teacher import Teacher
    from selfinstruct.methods.compression.training import train

    study = Study(experiment, options)
    if not any((how := variant.condition.compress) and how.method != "cut" for variant in study.variants):
        raise InputError(f"{study.loaded.origin}: no condition has `compress` with the method gist or soft.")
    teacher: Teacher | None = None
    demos, rows = Demonstrations(study), []
    with study.completer() as models:
        models.cluster = None  # training needs the model in this process
        compressions = Compressions(study, demos, models)
        demos.ask_helpers(models)
        for need in {need.path: need for need in compressions.needs()}.values():
            if is_new := not need.path.exists():
                backend = trainable(need.model, models)
                teacher = teacher if teacher and teacher.backend is backend else Teacher(backend, models)
                train(teacher, teacher.lessons(Curriculum(study, need).groups()), need.record, need.path)
            about = {key: need.record[key] for key in ("method", "tokens")}
            rows.append({"target": need.model.title, **about, "path": str(need.path), "new": is_new})
    if problems := demos.problems():
        raise RunError(" ".join(problems))
    notes = [
        f"{r['method']}, {r['tokens']} tokens, {'trained' if r['new'] else 'already there'}: {r['path']}" for r in rows
    ]
    return Summary(rows, Document(study.experiment.name, [], notes))


def trainable(model: Model, models: Completer) -> Transformers:
    """The same model under transformers, whichever backend serves it."""
    settings = model.model_dump(exclude_unset=True, exclude=VLLM_OPTIONS) | {"backend": "transformers"}
    backend = models.backend(Model.model_validate(settings))
    assert isinstance(backend, Transformers)
    return backend
