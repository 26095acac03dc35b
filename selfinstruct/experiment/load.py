"""From a path, a shipped name or a mapping, with the user's overrides, to a checked experiment."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from selfinstruct.core.decoding import read_text
from selfinstruct.core.errors import InputError, suggest
from selfinstruct.core.files import shipped
from selfinstruct.experiment import yaml_file
from selfinstruct.experiment.grid import Grid, SettingError, Variant, expand
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Experiment
from selfinstruct.experiment.task import TaskSpec

ExperimentSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Loaded:
    """A checked experiment, with where it came from."""

    experiment: Experiment
    grid: Grid
    settings: dict[str, Any]  # as they were given, with the overrides
    origin: str
    folder: Path
    typed_by_user: frozenset[str]  # values that came from the caller, not from the file
    frames: Mapping[str, Any]  # DataFrames and Datasets, by the name that stands for them

    def locate(self, written: str) -> Path:
        """A path in a file is relative to it; one on the command line, to the working directory."""
        path = Path(written).expanduser()
        beside = self.folder / path
        if written in self.typed_by_user and (path.exists() or not beside.exists()):
            return path
        # Nobody keeps their own sheets among the installed experiments.
        return path if self.folder == shipped("experiments").resolve() and not beside.exists() else beside

    @contextmanager
    def errors_at(self, variant: Variant) -> Iterator[None]:
        """Name the file and the condition in any InputError."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.origin}: condition {variant.name}: {error}") from error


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


def load(source: ExperimentSource, overrides: Mapping[str, Any] | None = None) -> Loaded:
    overrides = overrides or {}
    if isinstance(source, Mapping):
        path = Path("experiment")
        origin = "the experiment"
        document = yaml_file.ParsedYaml(_plain(source), {})
    else:
        origin = str(source)
        path = _find(origin)
        document = yaml_file.parse(read_text(path, yaml_file.MAX_BYTES), origin)
    if not isinstance(document.value, dict):
        raise InputError(f"{origin}: an experiment is a mapping with the keys `data`, `target` and `conditions`.")
    settings = document.value | {"name": document.value.get("name") or path.stem}
    for key, value in overrides.items():
        _assign(settings, key, _plain(value))
    frames = _take_frames(settings)
    try:
        try:
            experiment = Experiment.model_validate(settings)
        except ValidationError as error:
            raise SettingError.first_of(error) from error
        grid = expand(experiment)
    except SettingError as error:
        raise InputError(f"{_place(error.path, origin, document, overrides)}: {error.cause}") from error
    from_caller = [*overrides.values(), *([source] if isinstance(source, Mapping) else [])]
    typed_by_user = frozenset(_texts(_plain(from_caller)))
    folder = path.parent / Path(experiment.paths_from or ".").expanduser()
    return Loaded(experiment, grid, settings, origin, folder.resolve(), typed_by_user, frames)


def _find(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    names = shipped_experiments()
    if source not in names:
        raise InputError(f"{source}: there is no such file or shipped experiment. {suggest(source, names)}")
    return names[source]


def _plain(value: Any) -> Any:
    """A copy made of dicts and lists, which overrides may change."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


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
    if name in ("target", "helper", "task"):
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


def task_spec(task: str | Path | Mapping[str, Any]) -> TaskSpec:
    """A task by its name, its mapping, or the experiment file that describes it."""
    if not isinstance(task, Mapping) and (Path(task).is_file() or Path(task).suffix):
        return load(task).experiment.task
    try:
        return TaskSpec.model_validate(_plain(task))
    except ValidationError as error:
        fault = SettingError.first_of(error, ("task",))
        raise InputError(f"{'.'.join(map(str, fault.path))}: {fault.cause}") from error
