"""What was run, for a reader who did not run it: the task, the data, the models and the design."""

from pathlib import PurePath

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import Json
from selfinstruct.reports.conditions import settings_of

_KINDS = {"nli": "Natural language inference", "math": "Math problems", "text": "Short free-text answers"}
_MOST_CLASSES_NAMED = 5


def run_setup(results: Results) -> list[tuple[str, str]]:
    manifest = results.manifest
    targets = [target_words(manifest, target) for target in manifest.targets]
    facts = [
        ("Task", _task(results)),
        ("Data", _data(results)),
        ("Model" if len(targets) == 1 else "Models", "; ".join(targets)),
        ("Helper", _helpers(manifest)),
        ("Design", _design(results)),
    ]
    return [(heading, text) for heading, text in facts if text]


def context(results: Results, target: str = "") -> str:
    """The same in a few sentences, for a caption."""
    manifest = results.manifest
    models = "; ".join(target_words(manifest, each) for each in ([target] if target else manifest.targets))
    helpers = _helpers(manifest)
    helped = f" Helper: {helpers}." if helpers else ""
    return f"{_task(results)}; {_data(results)}. Model: {models}.{helped} {_design(results)}."


def target_words(manifest: Manifest, target: str) -> str:
    """A target's name, with the model behind it where the name is an alias."""
    identity = manifest.settings.get("target", {}).get(target)
    if not identity:
        return target
    is_alias = not target.endswith(f":{identity['model']}")
    return f"{target} is {_model(identity)}" if is_alias else _model(identity)


def _model(identity: Json) -> str:
    details = [identity["backend"]]
    if identity.get("quantization"):
        details.append(f"quantised to {identity['quantization']}")
    effort = (identity.get("extra_body") or {}).get("reasoning_effort")
    if effort:
        details.append(f"asked for {effort} reasoning effort")
    return f"{_without_folder(identity['model'])} ({', '.join(details)})"


def _helpers(manifest: Manifest) -> str:
    identities = [settings_of(manifest, name).get("helper") for name in manifest.conditions]
    return "; ".join(dict.fromkeys(_model(identity) for identity in identities if isinstance(identity, dict)))


def _task(results: Results) -> str:
    manifest = results.manifest
    items = results.record.items
    kind = manifest.task.get("kind", "classification")
    if items and items[0].options:
        return "Multiple choice"
    name = _KINDS.get(kind, kind.capitalize())
    if not manifest.labels:
        return name
    classes = f"{len(manifest.labels)} classes"
    if len(manifest.labels) <= _MOST_CLASSES_NAMED:
        classes = f"{', '.join(manifest.labels[:-1])} or {manifest.labels[-1]}"
    inputs = f" of {listed(items[0].inputs)}" if items and kind not in _KINDS else ""
    return f"{name}{inputs}: {classes}"


def _data(results: Results) -> str:
    manifest = results.manifest
    sources = getattr(manifest.experiment, "data", {})
    test = sources.get("test") or sources.get("source")
    pool = sources.get("demos") or sources.get("source")
    items = counted(len(results.record.items), "test item") + (f" from {_without_folder(test)}" if test else "")
    origin = f" of {_without_folder(pool)}" if pool and pool != test else ""
    return f"{items}, with demonstrations from {counted(manifest.data.demos.rows, 'other row')}{origin}"


def _design(results: Results) -> str:
    design = results.manifest.design
    seeds = len(results.seeds)
    if not design:
        if seeds == 1:
            return "One draw of demonstrations meets every item"
        return f"Each of {seeds} draws of demonstrations (seeds) meets every item"
    passes = f", in {seeds} passes (seeds)" if seeds > 1 else ""
    stopping = ", until settled" if len(design.looks) > 1 else ""
    return (
        f"Blocks of about {counted(design.block, 'item')}, each with its own draw of demonstrations{passes}{stopping}"
    )


def _without_folder(source: str) -> str:
    path = PurePath(source)
    return path.name if path.is_absolute() else source
