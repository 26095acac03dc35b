"""Set up a model for use on a finished run: a grader of its rationales, or a helper that rewrites them."""

from collections.abc import Sequence

from pydantic import ValidationError

from selfinstruct.core.errors import InputError
from selfinstruct.experiment.load import assigned, typed_texts, with_overrides
from selfinstruct.experiment.model import Model, ModelOrName
from selfinstruct.experiment.schema import Budget
from selfinstruct.experiment.validation import Section, SettingError
from selfinstruct.models.engines import Engines
from selfinstruct.runs.record import RunRecord
from selfinstruct.runs.study import Options, open_engines
from selfinstruct.serving.connection import without_defaults


class _Settings(Section):
    helper: ModelOrName | None = None
    grader: ModelOrName | None = None
    budget: Budget = Budget()


def reach(
    record: RunRecord, role: str, given: object, options: Options, targets: Sequence[Model] = ()
) -> tuple[Model | None, Engines]:
    """The model `given` for a role (by default the run's own), and the engines that serve it and any `targets`.

    The command gets the run's whole budget again. A host that only the run folder names needs the user's consent.
    """
    experiment = record.manifest.experiment.model_dump(exclude_none=True)
    typed = ({role: given} if given else {}) | assigned(options.get("set"))
    sections = [role, "budget", *(["target"] if targets else [])]
    for key in typed:
        if key.partition(".")[0] not in sections:
            raise InputError(f"--set {key}: this command takes keys of {', '.join(sections)}, as in budget.money=5.")
    stored = {role: without_defaults(experiment.get(role, {})) or None, "budget": experiment.get("budget")}
    own = {key: value for key, value in typed.items() if not key.startswith("target")}
    try:
        settings = _Settings.model_validate(with_overrides(stored, own))
    except ValidationError as error:
        fault = SettingError.first_of(error)
        raise InputError(f"{'.'.join(map(str, fault.path))}: {fault.cause}") from error
    model = settings.helper or settings.grader
    models = [*targets, *filter(None, [model])]
    return model, open_engines(models, settings.budget, typed_texts(typed), "the run", options)
