"""What was run, in plain words for a reader who did not run it: the task, data, models, design and conditions."""

from collections.abc import Iterator
from pathlib import PurePath

from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.manifest import Manifest
from selfinstruct.core.rows import Json
from selfinstruct.core.text import shortened

_KINDS = {"nli": "Natural language inference", "math": "Math problems", "text": "Short free-text answers"}
_MOST_CLASSES_NAMED = 5
_SEARCH = {
    "searched": "The prompt that won the search on development items",
    "unsearched": "The prompt without a search",
}
_RATIONALES = {
    "none": "with answers only",
    "dataset": "with the data set's rationales",
    "helper": "with the helper's rationales",
    "dummy": "with dummy rationales that restate the item",
}
_PHRASES = {
    ("choose", "similar"): "chosen for their likeness to each item",
    ("detail", "detailed"): "in detail",
    ("helper_sees", "question"): "written without seeing the answer",
    ("corrupt", "random-label"): "every label made wrong",
    ("corrupt", "random-rationale"): "each rationale moved to another demonstration",
    ("corrupt", "random-rationale-and-label"): "rationales and labels shuffled apart",
    ("corrupt", "scrambled"): "each rationale's words scrambled",
    ("corrupt", "truncated"): "each rationale cut to its first half",
    ("reminder", "summarize"): "the model first repeats its objective",
    ("reminder", "reiterate"): "the instruction repeated before each example",
    ("reminder", "both"): "the instruction repeated before each example, and by the model",
    ("answer", "last"): "asks for reasoning and then the answer",
    ("answer", "first"): "asks for the answer and then reasoning",
    ("answer", "only"): "asks for the answer alone",
    ("decide", "probability"): "takes the likeliest label",
    ("decide", "calibrated"): "takes the likeliest label after calibration",
}
_PATTERNS = {
    "max_words": "in at most {} words",
    "instruction": "its own instruction",
    "system": "its own system message",
    "template": "its own template",
    "order_seed": "in order number {}",
    "samples": "a vote of {} samples",
    "temperature": "at temperature {}",
}
_DEFAULTS = ("none", "one-sentence", "random", "label", "text")
_SAID_ELSEWHERE = ("shots", "examples", "rationale", "helper", "baseline", "prompt")


def run_setup(results: Results) -> list[tuple[str, str]]:
    manifest = results.manifest
    served = {target: f", which answered as {name}" for target, name in results.record.served_models().items()}
    targets = [_target(manifest, target) + served.get(target, "") for target in manifest.targets]
    facts = [
        ("Task", _task(results)),
        ("Data", _data(results)),
        ("Model" if len(targets) == 1 else "Models", "; ".join(targets)),
        ("Helper", _helpers(manifest)),
        ("Design", _design(results)),
    ]
    return [(heading, text) for heading, text in facts if text]


def caption_context(results: Results, target: str = "") -> str:
    """What was run, in few enough words for a caption."""
    manifest = results.manifest
    models = "; ".join(_target(manifest, each) for each in ([target] if target else manifest.targets))
    helpers = _helpers(manifest)
    helped = f" Helper: {helpers}." if helpers else ""
    return f"{_test_items(results)}. Model: {models}.{helped}"


def stops_at_best(manifest: Manifest) -> bool:
    design = getattr(manifest.experiment, "design", None)
    return isinstance(design, dict) and design.get("until") == "best"


def task_and_items(results: Results) -> str:
    return f"{_task(results)}. {_test_items(results)}"


def place_name(manifest: Manifest, target: str, condition: str) -> str:
    return f"{condition} on {target}" if len(manifest.targets) > 1 else condition


def _target(manifest: Manifest, target: str) -> str:
    """A target's name, with the model behind it where the name is an alias."""
    identity = manifest.settings.target[target].identity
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
    return "; ".join(dict.fromkeys(_model(identity) for identity in identities if identity))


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
    if not manifest.data.demos.rows:
        return _test_items(results)
    pool = _source(manifest, "demos")
    origin = f" of {_without_folder(pool)}" if pool and pool != _source(manifest, "test") else ""
    return f"{_test_items(results)}, with demonstrations from {counted(manifest.data.demos.rows, 'other row')}{origin}"


def _test_items(results: Results) -> str:
    test = _source(results.manifest, "test")
    return counted(len(results.record.items), "test item") + (f" from {_without_folder(test)}" if test else "")


def _source(manifest: Manifest, split: str) -> str | None:
    sources = getattr(manifest.experiment, "data", {})
    return sources.get(split) or sources.get("source")


def _design(results: Results) -> str:
    design = results.manifest.design
    seeds = len(results.seeds)
    if not design:
        if seeds == 1:
            return "One draw of demonstrations meets every item"
        return f"Each of {seeds} draws of demonstrations (seeds) meets every item"
    passes = f", in {seeds} passes (seeds)" if seeds > 1 else ""
    stopping = ""
    if design.stops_early:
        stopping = ", until the best is named" if stops_at_best(results.manifest) else ", until settled"
    size = counted(design.block, "item")
    pool = f" from a pool capped at {counted(design.pool, 'row')}" if design.pool else ""
    return f"Blocks of about {size}, each with its own draw of demonstrations{pool}{passes}{stopping}"


def _without_folder(source: str) -> str:
    path = PurePath(source)
    return path.name if path.is_absolute() else source


def condition_words(manifest: Manifest, name: str) -> str:
    """One condition, as a sentence without its full stop."""
    if manifest.search and name in _SEARCH:
        return f"{_SEARCH[name]}: {_in_words(manifest, name)}"
    return _capitalised(_in_words(manifest, name))


def settings_of(manifest: Manifest, name: str) -> Json:
    return manifest.settings.conditions[name].model_dump()


def _in_words(manifest: Manifest, name: str) -> str:
    settings = settings_of(manifest, name)
    size = manifest.conditions[name].size
    demos = f"{_size(manifest, settings)}, {_rationale(settings.get('rationale', 'none'))}"
    if settings.get("prompt"):
        opening = f"a prompt from a file; in its slot {demos}" if size else "a prompt from a file, sent as written"
    elif not size:
        opening = "the instruction alone, with no demonstrations"
    else:
        opening = demos
    return "; ".join(filter(None, [opening, *_further(settings)]))


def _size(manifest: Manifest, settings: Json) -> str:
    if "examples" in settings:
        return counted(settings["examples"], "demonstration")
    if "shots" not in settings:
        return "demonstrations"
    is_fixed = isinstance(settings.get("choose"), dict) and settings["choose"].get("ids")
    return counted(settings["shots"], "demonstration") + (" for each class" if manifest.labels and not is_fixed else "")


def _rationale(source: str | Json) -> str:
    if isinstance(source, str):
        return _RATIONALES.get(source, f"with rationales from {source}")
    places = [f"the column {source['column']}"] if source.get("column") else []
    places += [source["file"].rpartition("/")[2]] if source.get("file") else []
    return f"with rationales from {' of '.join(places)}"


def _further(settings: Json) -> Iterator[str]:
    for key, value in settings.items():
        if key in _SAID_ELSEWHERE:
            continue
        if key in _PATTERNS:
            yield _PATTERNS[key].format(value)
        elif isinstance(value, dict):
            yield _nested(key, value)
        elif value not in _DEFAULTS:
            yield _PHRASES.get((key, str(value)), f"{key} {shortened(str(value), 40)}")


def _nested(key: str, value: Json) -> str:
    if key == "choose":
        return "always the same ones" if value.get("ids") else f"chosen for each item by {value['embeddings']}"
    if key != "compress":
        return ", ".join(f"{name} {shortened(str(entry), 40)}" for name, entry in value.items())
    if value["method"] == "cut":
        return f"all before the item cut to its last {counted(value['tokens'], 'token')}"
    borrowed = f", those of {value['borrow']}" if value.get("borrow") else ""
    return f"all before the item compressed to {counted(value['tokens'], value['method'] + ' token')}{borrowed}"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
