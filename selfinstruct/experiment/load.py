"""Load an experiment from a path, a shipped name or a mapping, with the user's overrides."""

import copy
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError, listed, log, suggest
from selfinstruct.core.files import shipped
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import shortened
from selfinstruct.experiment import yaml_file
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Grid, Variant, expand, has_soft_prompt
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Experiment
from selfinstruct.experiment.task import TaskSpec
from selfinstruct.experiment.validation import SettingError, as_list

_MODEL_KEYS = ("target", "helper", "grader")
_KEYS_OF_ONE_MODEL = ("name", "price", "revision", "format")

ExperimentSource = str | Path | Mapping[str, Any]

HEADING = "# Written by selfinstruct with every save of this run. Edit a copy.\n"
COPIES = "experiment-files"  # in a run folder: the sheets, templates and prompt files that its experiment names
_ROWS_OF_A_RUN = {"demos.jsonl", "items.jsonl"}  # names that data may have too
_COPIED_KEYS = {"file", "template", "prompt"}
_PATH_KEYS = {"demos", "dev", "test", "source", *_COPIED_KEYS}


@dataclass(frozen=True)
class ExperimentFile:
    """A validated experiment with its origin, against which its paths and models are resolved."""

    experiment: Experiment
    grid: Grid
    settings: dict[str, Any]  # as they were given, with the overrides
    origin: str
    folder: Path
    typed_by_user: frozenset[str]  # values that came from the caller, not from the file
    frames: Mapping[str, Any]  # DataFrames and Datasets, by the name that stands for them
    run_folder: Path | None = None  # where the file lies, if a run wrote it

    def locate(self, written: str) -> Path:
        """A path in a file is relative to it; one on the command line, to the working directory."""
        path = Path(written).expanduser()
        beside = self.folder / path
        if written in self.typed_by_user and (path.exists() or not beside.exists()):
            return path
        if self.run_folder:  # it may have been moved, so the data may now lie in it, beside it, or here
            copy = self.run_folder / COPIES / _name_of_copy(written)
            inside = [] if written in _ROWS_OF_A_RUN else [self.run_folder / path]
            places = [copy, beside, *inside, self.run_folder.parent / path, path]
            # A template may be its own text, which as a path is too long for Path.exists.
            beside = next(filter(os.path.exists, places), beside)
        # Nobody keeps their own sheets among the installed experiments.
        return path if self.folder == shipped("experiments").resolve() and not beside.exists() else beside

    @contextmanager
    def errors_at(self, variant: Variant) -> Iterator[None]:
        """Name the file and the condition in any InputError."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.origin}: condition {variant.name}: {error}") from error

    def targets(self) -> dict[str, Model]:
        """The targets, by their names in tables."""
        if not self.experiment.target:
            raise InputError(f"{self.origin}: {_no_model_named('target')}")
        compressions = [variant.condition.compress for variant in self.grid.variants]
        needs_keys = any(compress and compress.method in ("compact", "gist") for compress in compressions)
        named: dict[str, Model] = {}
        for position, model in enumerate(self.experiment.target, start=1):
            name = f"{model.title} #{position}" if model.title in named else model.title
            if needs_keys and model.backend == "auto":  # vLLM cannot serve it
                model = model.model_copy(update={"backend": "transformers", "name": model.title})
            named[name] = self._resolved(model)
        return named

    def helper(self, condition: Condition) -> Model:
        model = condition.helper or self.experiment.helper
        if not model:
            raise InputError(_no_model_named("helper"))
        return self._resolved(model)

    def grader(self) -> Model | None:
        return self._resolved(self.experiment.grader) if self.experiment.grader else None

    def models(self) -> list[Model]:
        """Every target, helper and grader that it names."""
        helpers = [self.experiment.helper, *(variant.condition.helper for variant in self.grid.variants)]
        return [*self.experiment.target, *filter(None, [*helpers, self.experiment.grader])]

    def input_files(self) -> list[Path]:
        """Every file that it names."""
        return [self.locate(text) for key, text in _strings(self.settings) if self._names_file(key, text)]

    def copies(self, but: Collection[str] = ()) -> dict[str, bytes]:
        """The contents of the files that the experiment names, by the names of their copies in a run folder."""
        named = [text for key, text in _strings(self.settings) if key in _COPIED_KEYS and self._names_file(key, text)]
        return {_name_of_copy(text): self.locate(text).read_bytes() for text in named if text not in but}

    def rerun_text(self, run_folder: Path) -> str:
        """The experiment.yaml of a run folder. Paths stay as written, and `paths_from` says where they start."""
        settings = self._with_typed_paths_resolved(self.settings)
        settings["paths_from"] = os.path.relpath(self.folder, run_folder.resolve())
        frames = "".join(f"# Name a file in the place of {name}.\n" for name in self.frames)
        return HEADING + frames + yaml_file.dump(settings)

    def _resolved(self, model: Model) -> Model:
        """A local model's folder, like any path in the file, is relative to the file."""
        folder = self.locate(model.model)
        if model.backend not in ("auto", "transformers", "vllm") or not (folder / "config.json").exists():
            return model
        return model.model_copy(update={"model": str(folder.resolve()), "name": model.title})

    def _names_file(self, key: str, value: Any) -> bool:
        # A template may be its own text, which as a path is too long for Path.is_file.
        return key in _PATH_KEYS and isinstance(value, str) and os.path.isfile(self.locate(value))  # noqa: PTH113

    def _with_typed_paths_resolved(self, value: Any, key: str = "") -> Any:
        """A copy in which a path to data is absolute, if it starts elsewhere than the file's own."""
        if isinstance(value, dict):
            return {name: self._with_typed_paths_resolved(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._with_typed_paths_resolved(inner, key) for inner in value]
        if key not in _COPIED_KEYS and self._names_file(key, value):
            found = self.locate(value).resolve()
            return value if found == (self.folder / value).resolve() else str(found)
        return value


def _name_of_copy(written: str) -> str:
    name = Path(written).name
    return name if name == written else f"{digest(written)[:8]}-{name}"


def _no_model_named(role: str) -> str:
    return (
        f"no {role} model is named. Pass --{role} openai:MODEL for an API model (with OPENAI_API_KEY set), "
        f"--{role} auto:OWNER/NAME for a local one, or set `{role}:` in the file."
    )


def shipped_experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("experiments").glob("*.yaml"))}


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write KEY.PATH=VALUE, such as generation.max_tokens=64.")
        overrides[key.strip()] = yaml_file.parse(value, f"--set {key}").value
    return overrides


def assigned(given: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    """The values that `set` gives, by their keys' paths."""
    if isinstance(given, Mapping):
        return dict(given)
    return parse_overrides([given] if isinstance(given, str) else given or ())


def load(source: ExperimentSource, overrides: Mapping[str, Any] | None = None) -> ExperimentFile:
    overrides = overrides or {}
    run_folder = None
    if isinstance(source, Mapping):
        path = Path("experiment")
        origin = "the experiment"
        document = yaml_file.ParsedYaml(_plain(source), {})
    else:
        origin = str(source)
        path = _find(origin)
        text = read_text(path, yaml_file.MAX_BYTES)
        document = yaml_file.parse(text, origin)
        run_folder = path.parent.resolve() if text.startswith(HEADING.strip()) else None
    if not isinstance(document.value, dict):
        raise InputError(f"{origin}: an experiment is a mapping with the keys `data`, `target` and `conditions`.")
    settings = with_overrides(document.value | {"name": document.value.get("name") or path.stem}, overrides)
    frames = _take_frames(settings)
    try:
        try:
            experiment = Experiment.model_validate(settings)
        except ValidationError as error:
            raise SettingError.first_of(error) from error
        grid = expand(experiment)
        _check_pool(experiment, grid)
    except SettingError as error:
        raise InputError(f"{_place(error.path, origin, document, overrides)}: {error.cause}") from error
    if has_soft_prompt(grid.variants):  # it is trained for one prefix, so blocks cannot be its default
        experiment = experiment.model_copy(update={"design": None})
    from_caller = [*overrides.values(), *([source] if isinstance(source, Mapping) else [])]
    typed_by_user = typed_texts(from_caller)
    folder = path.parent / Path(experiment.paths_from or ".").expanduser()
    return ExperimentFile(experiment, grid, settings, origin, folder.resolve(), typed_by_user, frames, run_folder)


def typed_texts(given: Any) -> frozenset[str]:
    """Every text in what the caller gave."""
    return frozenset(text for _, text in _strings(_plain(given)))


def with_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each dotted key of `overrides` set. What is nested in them is changed in place."""
    changed: dict[str, Any] = dict(settings)
    for key, value in overrides.items():
        if key.count(".") >= yaml_file.MAX_DEPTH:
            raise InputError(f"--set {shortened(key, 40)}: nested over {yaml_file.MAX_DEPTH} levels deep.")
        if key in _MODEL_KEYS:
            value = _with_file_settings(key, _plain(value), changed.get(key))
        _assign(changed, key, _plain(value))
    return changed


def _check_pool(experiment: Experiment, grid: Grid) -> None:
    showing = [variant.name for variant in grid.variants if variant.condition.size]
    if showing and not (experiment.data.source or experiment.data.demos):
        raise SettingError(
            ("data",), f"{showing[0]} shows demonstrations, so name their source in `demos`, or give it `examples: 0`."
        )


def task_spec(task: str | Path | Mapping[str, Any]) -> TaskSpec:
    """A task by its name, its mapping, or the experiment file that describes it."""
    if not isinstance(task, Mapping) and (Path(task).is_file() or Path(task).suffix):
        return load(task).experiment.task
    try:
        return TaskSpec.model_validate(_plain(task))
    except ValidationError as error:
        fault = SettingError.first_of(error, ("task",))
        raise InputError(f"{'.'.join(map(str, fault.path))}: {fault.cause}") from error


def _with_file_settings(role: str, given: Any, in_file: Any) -> Any:
    """A model that is given by name keeps the file's settings that fit it. Those that are dropped are named."""
    if isinstance(given, list):
        return [_with_file_settings(role, each, in_file) for each in given]
    new = Model.long_form(given)
    old = [Model.long_form(each) for each in as_list(in_file)]
    old = [each for each in old if isinstance(each, dict)]
    if not (old and isinstance(new, dict)):
        return given
    same = [each for each in old if each.get("model") == new.get("model")]
    replaced = (same or old)[0]
    kept = {}
    if isinstance(given, str) and replaced.get("backend", "auto") == new.get("backend", "auto"):
        kept = {key: value for key, value in replaced.items() if same or key not in _KEYS_OF_ONE_MODEL}
    dropped = [key for key in replaced if key not in kept | new and key not in ("backend", "name")]
    if dropped:
        log.warning(
            "The %s that you named replaces the one in the file, so these settings from the file are dropped: %s.",
            role,
            listed(dropped),
        )
    return kept | new if kept else given


def _find(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    names = shipped_experiments()
    if source not in names:
        raise InputError(f"{source}: there is no such file or shipped experiment. {suggest(source, names)}")
    return names[source]


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy made of dicts and lists, which overrides may change."""
    if depth > 2 * yaml_file.MAX_DEPTH:
        raise InputError(f"A setting is nested over {yaml_file.MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item, depth + 1) for item in value]
    return str(value) if isinstance(value, Path) else value


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in nested settings, with the key that it stands under."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _strings(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, key)
    elif isinstance(value, str):
        yield key, value


def _assign(node: Any, key: str, value: Any, above: str = "") -> None:
    step, _, rest = key.partition(".")
    slot: Any = step
    if isinstance(node, list):
        if not step.isdigit():  # `target.dtype` sets it for every target
            for index in range(len(node)):
                _assign(node, f"{index}.{key}", copy.copy(value), above)
            return
        slot = int(step)
        if slot >= len(node):
            raise InputError(f"--set {above}.{key}: the list has {len(node)} entries, counted from 0.")
    elif not isinstance(node, dict):
        raise InputError(f"--set {above}.{key}: `{above}` is a single value, with no keys inside it.")
    if not rest:
        node[slot] = value
        return
    child = node[slot] if isinstance(node, list) else node.get(slot)
    name = above if isinstance(node, list) else step
    if name in (*_MODEL_KEYS, "task"):
        child = (TaskSpec if name == "task" else Model).long_form(child)
    if name == "design" and child in ("blocks", "crossed"):
        child = {}
    node[slot] = {} if child is None else child
    _assign(node[slot], rest, value, name)


def _take_frames(settings: dict[str, Any]) -> dict[str, Any]:
    frames = {}
    data = settings.get("data")
    if isinstance(data, dict):
        for key, value in data.items():
            if hasattr(value, "columns") or hasattr(value, "column_names"):
                data[key] = f"<{type(value).__name__} {key}>"
                frames[data[key]] = value
    return frames


def _place(path: yaml_file.KeyPath, origin: str, document: yaml_file.ParsedYaml, overrides: Mapping[str, Any]) -> str:
    if path[:2] == ("target", 0) and path[:2] not in document.lines:  # one target, written without a list
        path = ("target", *path[2:])
    key = ".".join(map(str, path))
    if any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in overrides):
        return f"{origin}, override of {key}"
    lines = (document.lines.get(path[:length]) for length in range(len(path), 0, -1))
    line = next(filter(None, lines), None)
    return f"{origin}, line {line}: {key}" if line else f"{origin}: {key}"
