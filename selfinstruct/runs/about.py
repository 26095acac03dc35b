"""What was run and how it went, in plain words for a reader who did not run it. Reports show these as they are."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from selfinstruct.analysis.plan import About, RationaleSettings, SearchOutcome, SearchRound
from selfinstruct.core.errors import counted, listed
from selfinstruct.core.hashing import digest
from selfinstruct.core.rows import Json, grouped
from selfinstruct.core.text import shortened
from selfinstruct.experiment.model import shared_currency
from selfinstruct.models.completer import BUDGET_USED_UP
from selfinstruct.reports.numbers import money, named
from selfinstruct.runs.manifest import ImportNote, Manifest

if TYPE_CHECKING:
    from selfinstruct.runs.record import RunRecord

UNRATED = "This judge had no ratings, so its quality is fit × masked, and has not been checked against people."

_KINDS = {"nli": "Natural language inference", "math": "Math problems", "text": "Short free-text answers"}
_MOST_CLASSES_NAMED = 5
_SEARCH = {
    "searched": "The prompt that won the search on development items",
    "unsearched": "The prompt before the search",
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
    ("decide", "fitted"): "takes the likeliest label after a regression that was fitted on development rows",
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
_OF_RATIONALES = ("rationale", "helper", "helper_sees", "detail", "max_words")


def about(record: "RunRecord") -> About:
    manifest = record.manifest
    if manifest.imported:
        return _about_import(record, manifest.imported)
    return About(
        name=manifest.experiment.name,
        description=manifest.experiment.description,
        is_complete=manifest.status == "complete",
        is_out_of_budget=any(problem.startswith(BUDGET_USED_UP) for problem in manifest.problems),
        task=f"{_task(record)}. {_test_items(record)}",
        methods=_methods(record),
        setup=_setup(record),
        captions={target: _caption(record, target) for target in ("", *manifest.targets)},
        conditions={name: condition_words(manifest, name) for name in manifest.conditions},
        notes=[*_search_notes(manifest), *_usage(manifest), *_helper_notes(manifest)],
        problems=list(_problems(manifest)),
        warnings=[*_warnings(record), *_helper_warnings(manifest), *_judge_warnings(record)],
        currency=shared_currency(target.price.currency for target in manifest.experiment.target if target.price),
        search=_search(record),
        faithfulness_helper=manifest.faithfulness.helper if manifest.faithfulness else None,
    )


def _about_import(record: "RunRecord", note: ImportNote) -> About:
    items = counted(len(record.items), "item")
    data = f"{items}, paired by {note.paired_by}" if len(note.conditions) > 1 else items
    notices = ["These responses were imported, so the results hold for their particular prompts and models only."]
    logged = grouped(note.conditions, lambda name: note.conditions[name].logged)
    notices += [f"{listed(names)}: {sentence}" for sentence, names in logged.items() if sentence]
    if any(each.repeats > 1 for each in note.conditions.values()):
        notices.append("An item's repeats count together as one item.")
    return About(
        name=record.manifest.experiment.name,
        is_complete=record.manifest.status == "complete",
        is_imported=True,
        task=f"{_task(record)}. {items}",
        methods=f"We compared stored responses from {listed(note.conditions)} on {data}. {_task_sentence(record)}",
        setup=[("Task", _task(record)), ("Data", data)],
        captions=dict.fromkeys(("", *record.manifest.targets), f"{items}. The responses were imported."),
        conditions={
            name: f"From {listed(each.files)}" + (f", by {listed(each.models)}" if each.models else "")
            for name, each in note.conditions.items()
        },
        problems=record.manifest.problems,
        warnings=[*_warnings(record), *notices, *_judge_warnings(record)],
    )


def _setup(record: "RunRecord") -> list[tuple[str, str]]:
    manifest = record.manifest
    served = {target: f", which answered as {name}" for target, name in record.served_models().items()}
    targets = [_target(manifest, target) + served.get(target, "") for target in manifest.targets]
    facts = [
        ("Task", _task(record)),
        ("Data", _data(record)),
        ("Model" if len(targets) == 1 else "Models", "; ".join(targets)),
        ("Helper", _helpers(manifest)),
        ("Grader", _grader(manifest)),
        ("Design", _design(manifest)),
    ]
    return [(heading, text) for heading, text in facts if text]


def _methods(record: "RunRecord") -> str:
    manifest = record.manifest
    prompts = counted(len(manifest.conditions) - len(manifest.skipped), "prompt")
    models = " and ".join(_with_decoding(manifest, target) for target in manifest.targets)
    sentences = [f"We evaluated {prompts} with {models} on {_data(record)}.", _task_sentence(record)]
    if helpers := _helpers(manifest):
        sentences.append(f"Model-written rationales came from {helpers}.")
    if manifest.search:
        development = counted(manifest.search.development_items, "separate development item")
        sentences.append(f"The searched prompt was chosen among {len(manifest.search.entrants):,} on {development}.")
    seeds = len(manifest.experiment.seeds)
    is_drawn = any(condition.is_drawn and condition.size for condition in manifest.conditions.values())
    if is_drawn and manifest.design:
        size = counted(manifest.design.block, "item")
        pool = f" from a pool of {counted(manifest.design.pool, 'row')}" if manifest.design.pool else ""
        each = "Each item, or cluster of related items,"
        if manifest.design.block > 1:
            each = f"The items were shuffled and divided into blocks of about {size}. Each block"
        sentences.append(f"{each} received a fresh random draw of demonstrations{pool}, which the prompts shared.")
    elif is_drawn:
        sentences.append(f"The prompts shared {counted(seeds, 'random draw')} of demonstrations, used for every item.")
    if seeds > 1:
        sentences.append(f"Each item was evaluated under {seeds} seeds.")
    return " ".join(sentences)


def _task_sentence(record: "RunRecord") -> str:
    task = _task(record)
    return f"The task was {task[0].lower()}{task[1:]}."


def _with_decoding(manifest: Manifest, target: str) -> str:
    """A target's model, with its temperature and token limit as the prompts were sent."""
    details = []
    for key, words in (("temperature", "temperature {}"), ("max_tokens", "a limit of {} tokens")):
        values = {prompt.generation.get(key) for prompt in manifest.prompts.get(target, {}).values()}
        if known := sorted(value for value in values if value is not None):
            details.append(words.format(" or ".join(f"{value:g}" for value in known)))
    return _model(manifest.settings.target[target].identity, *details)


def _caption(record: "RunRecord", target: str) -> str:
    """What was run, in few enough words for a table's caption."""
    manifest = record.manifest
    models = "; ".join(_target(manifest, each) for each in ([target] if target else manifest.targets))
    helpers = _helpers(manifest)
    helped = f" Helper: {helpers}." if helpers else ""
    return f"{_test_items(record)}. Model: {models}.{helped}"


def _target(manifest: Manifest, target: str) -> str:
    """A target's name, with the model behind it where the name is an alias."""
    identity = manifest.settings.target[target].identity
    is_alias = target != identity["model"] and not target.endswith(f":{identity['model']}")
    return f"{target} is {_model(identity)}" if is_alias else _model(identity)


def _model(identity: Json, *further: str) -> str:
    details = [identity["backend"], *further]
    if identity.get("quantization"):
        details.append(f"quantised to {identity['quantization']}")
    effort = (identity.get("extra_body") or {}).get("reasoning_effort")
    if effort:
        details.append(f"asked for {effort} reasoning effort")
    return f"{_without_folder(identity['model'])} ({', '.join(details)})"


def _helpers(manifest: Manifest) -> str:
    identities = [_settings_of(manifest, name).get("helper") for name in manifest.conditions]
    return "; ".join(dict.fromkeys(_model(identity) for identity in identities if identity))


def _grader(manifest: Manifest) -> str:
    grader = manifest.settings.grader
    roles = [f"{_model(grader.identity)}, with the rubric: {manifest.task['rubric']}"] if grader else []
    roles += [f"{_model(manifest.soundness.identity)}, of the rationales"] if manifest.soundness else []
    return "; ".join(roles)


def _task(record: "RunRecord") -> str:
    manifest = record.manifest
    items = record.items
    kind = manifest.task.get("kind", "classification")
    if items and items[0].options:
        return "Multiple choice"
    if "rubric" in manifest.task:
        return "Free text, scored by a grader: yes is 1, partly 0.5 and no 0"
    name = _KINDS.get(kind, kind.capitalize())
    if not manifest.labels:
        return name
    classes = f"one of {len(manifest.labels)} classes"
    if len(manifest.labels) <= _MOST_CLASSES_NAMED:
        classes = f"{', '.join(manifest.labels[:-1])} or {manifest.labels[-1]}"
    names = [name for name in items[0].inputs if any(item.inputs.get(name) for item in items)] if items else []
    inputs = f" of {listed(names)}" if names and kind not in _KINDS else ""
    return f"{name}{inputs}: the answer is {classes}"


def _data(record: "RunRecord") -> str:
    manifest = record.manifest
    if not manifest.data.demos.rows:
        return _test_items(record)
    pool = _source(manifest, "demos")
    origin = f" of {_without_folder(pool)}" if pool and pool != _source(manifest, "test") else ""
    return f"{_test_items(record)}, with demonstrations from {counted(manifest.data.demos.rows, 'other row')}{origin}"


def _test_items(record: "RunRecord") -> str:
    test = _source(record.manifest, "test")
    return counted(len(record.items), "test item") + (f" from {_without_folder(test)}" if test else "")


def _source(manifest: Manifest, split: str) -> str | None:
    sources = getattr(manifest.experiment, "data", {})
    return sources.get(split) or sources.get("source")


def _design(manifest: Manifest) -> str:
    design = manifest.design
    seeds = len(manifest.experiment.seeds)
    if not design:
        if seeds == 1:
            return "Every item is asked with the same draw of demonstrations"
        return f"Every item is asked with each of {seeds} draws of demonstrations (seeds)"
    passes = f", in {seeds} passes (seeds)" if seeds > 1 else ""
    stopping = ""
    if design.stops_early:
        is_for_best = manifest.experiment.design and manifest.experiment.design.until == "best"
        goal = "a prompt can be recommended" if is_for_best else "each comparison has a verdict"
        stopping = f". The run stops early once {goal}"
    size = counted(design.block, "item")
    pool = f" from a pool capped at {counted(design.pool, 'row')}" if design.pool else ""
    each = f"block of about {size}" if design.block > 1 else "item (or group of related items)"
    return f"Each {each} gets its own random demonstrations{pool}{passes}{stopping}"


def _without_folder(source: str) -> str:
    path = PurePath(source)
    return path.name if path.is_absolute() else source


def condition_words(manifest: Manifest, name: str) -> str:
    """One condition, as a sentence without its full stop."""
    if manifest.search and name in _SEARCH:
        return f"{_SEARCH[name]}: {_in_words(manifest, name)}"
    return _capitalised(_in_words(manifest, name))


def rationale_settings(manifest: Manifest) -> dict[str, RationaleSettings]:
    """For each condition that can be compared on its rationales. A search's winner was tuned in other ways too."""
    found = {}
    for name, condition in manifest.conditions.items():
        if manifest.imported or (manifest.search and name == "searched"):
            continue
        settings = _settings_of(manifest, name)
        if settings.get("corrupt") or settings.get("compress") or not condition.size:
            continue
        settings.pop("baseline", None)
        own = {key: settings.pop(key) for key in _OF_RATIONALES if key in settings}
        source = own.get("rationale", "none")
        key = source if source in ("none", "dummy") else digest(own)
        found[name] = RationaleSettings(key, digest(settings), _author(own))
    return _told_apart(found)


def _told_apart(found: dict[str, RationaleSettings]) -> dict[str, RationaleSettings]:
    """Sources may read alike, as two files of one name do. Each of those is named with its first condition."""
    first = {own.source: name for name, own in reversed(found.items())}
    sources = Counter(found[name].author for name in first.values())
    apart = dict(found)
    for name, own in found.items():
        if sources[own.author] > 1:
            apart[name] = own._replace(author=f"{own.author} (as in {named(first[own.source])})")
    return apart


def _author(settings: Json) -> str:
    source = settings.get("rationale", "none")
    if not isinstance(source, str):
        return _column(source)
    if settings.get("helper"):
        how = ", ".join(_further(settings))
        return f"the helper {_without_folder(settings['helper']['model'])}" + (f" ({how})" if how else "")
    return {"dataset": "the data set", "dummy": "the dummy control"}.get(source, source)


def _settings_of(manifest: Manifest, name: str) -> Json:
    return manifest.settings.conditions[name].model_dump()


def _in_words(manifest: Manifest, name: str) -> str:
    settings = _settings_of(manifest, name)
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
    return f"with rationales from {_column(source)}"


def _column(source: Json) -> str:
    places = [f"the column {source['column']}"] if source.get("column") else []
    places += [source["file"].rpartition("/")[2]] if source.get("file") else []
    return " of ".join(places)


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


def _search(record: "RunRecord") -> SearchOutcome | None:
    search = record.manifest.search
    if not search:
        return None
    rounds = []
    for number, round in enumerate(search.rounds, start=1):
        values = {entrant: right / round.items for entrant, right in round.right}
        if round.values:
            values = dict(zip(values, round.values, strict=True))
        gain = values[round.after] - values[round.before]
        before = values.pop(round.before)
        kept = search.entrants[round.after].change if round.after != round.before else ""
        lever = round.lever or f"round {number}"
        best = max(values.values(), default=None)
        rounds.append(SearchRound(lever, round.entrants, round.items, before, best, kept, gain))
    prompts = [_paragraphs(record, name) for name in ("unsearched", "searched")]
    return SearchOutcome(record.manifest.experiment.measure, rounds, bool(search.winner), prompts)


def _paragraphs(record: "RunRecord", condition: str) -> list[str]:
    """The first prompt that a condition sent. The first paragraph of each message names its role."""
    prompt = next((response.prompt for trial, response in record.responses if trial.condition == condition), None)
    texts = [f"{each['role']}: " * prompt.prefix.chat + each["content"] for each in prompt.messages] if prompt else []
    return [paragraph for text in texts for paragraph in text.split("\n\n") if paragraph.strip()]


def _search_notes(manifest: Manifest) -> Iterator[str]:
    search = manifest.search
    if not search:
        return
    size = len(search.entrants)
    yield (
        f"{counted(size, 'prompt')} competed with {search.requests:,} of a budget of {search.budget:,} requests. "
        f"Trying each on all {search.development_items:,} development items would take "
        f"{size * search.development_items:,}."
    )
    if search.unusable_candidates:
        yield f"{counted(search.unusable_candidates, 'candidate')} failed the helper's checks, and did not compete."


def _usage(manifest: Manifest) -> Iterator[str]:
    usage = manifest.usage
    if usage.prompt_tokens:
        computed = usage.prompt_tokens - usage.cached_tokens
        rate = (computed + usage.completion_tokens) / max(usage.seconds, 1e-3)
        yield (
            f"{counted(usage.requests, 'request')} sent {usage.prompt_tokens:,} prompt tokens, of which "
            f"{computed:,} were computed, and generated {usage.completion_tokens:,}, in {usage.seconds:,.0f} s "
            f"({rate:,.0f} computed or generated a second)."
        )


def _helper_notes(manifest: Manifest) -> Iterator[str]:
    for work in manifest.helpers:
        tokens = work.prompt_tokens + work.completion_tokens
        used = f" and {counted(tokens, 'token')}" if tokens else ""
        paid = "" if work.cost is None else f", costing {money(work.cost, work.currency)}"
        yield (
            f"The helper {work.helper} wrote {counted(work.usable, 'usable rationale')} with "
            f"{counted(work.requests, 'request')}{used}{paid}. That is paid once, and not for each item."
        )


def _problems(manifest: Manifest) -> Iterator[str]:
    for name, path in manifest.skipped.items():
        yield f"{name} needs your rationales. `selfinstruct rationales EXPERIMENT --sheet {path}` writes the sheet."
    yield from manifest.problems
    if manifest.status != "complete":
        state = "still running, or was killed" if manifest.status == "running" else manifest.status
        yield f"The run is {state}. Run the same command again to resume it."


def _warnings(record: "RunRecord") -> Iterator[str]:
    manifest = record.manifest
    yield from (f"Warning: {warning}" for warning in manifest.warnings)
    if record.original_labels:
        yield (
            f"The labels of {len(record.original_labels):,} of the {counted(len(record.items), 'item')} were corrected "
            "with `report --labels`. The demonstrations were shown with their original labels."
        )
    on_responses = {note for _, response in record.responses for note in response.completion.notes}
    for model, notes in manifest.notes.items():  # a report counts those that are on single responses itself
        yield from (f"Note on {model}: {note}" for note in notes if note not in on_responses)
    if manifest.search and len(manifest.search.winners_tested) > 1:
        yield (
            f"Warning: {len(manifest.search.winners_tested)} different winners have now been run on the test split "
            "in this folder. If you keep the best of them, its test figures are too optimistic."
        )


def _helper_warnings(manifest: Manifest) -> Iterator[str]:
    for work in manifest.helpers:
        if work.usable < work.asked and not work.solves and not manifest.problems:
            yield (
                f"The helper {work.helper} failed on {work.asked - work.usable:,} of {work.asked:,} demonstrations, "
                "so those were left out of every condition."
            )
        if work.solves:
            yield (
                f"The helper {work.helper} solved {work.usable:,} of the {work.asked:,} demonstrations that it was "
                "given. All conditions show only demonstrations that it solved, and those tend to be easy ones."
            )


def _unscored(record: "RunRecord", score: str) -> int:
    return sum(score not in record.judgement(item, text) for item, text in record.texts())


def _judge_warnings(record: "RunRecord") -> Iterator[str]:
    if record.manifest.soundness and (waiting := _unscored(record, "sound")):
        yield f"Not graded yet: {counted(waiting, 'text')}. `selfinstruct judge score RUN --grader MODEL` adds them."
    judge = record.manifest.judge
    if not judge:
        return
    if not judge.ratings:
        yield UNRATED
    if waiting := _unscored(record, "masked"):
        yield f"Not judged yet: {counted(waiting, 'text')}. `selfinstruct judge score RUN` adds them."
    if any(row.get("trained_on") and row.get("masked") is not None for row in record.judged.values()):
        yield "Warning: the judge was trained on some of these demonstrations, which inflates their scores."
