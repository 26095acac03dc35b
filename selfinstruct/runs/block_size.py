"""How many items share a draw. Sharing saves work, but a rare bad draw then affects many items and misleads a test."""

from selfinstruct.core.types import Demonstration
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import BlockSpec
from selfinstruct.models import BACKENDS, is_local
from selfinstruct.models.backend import prefix_characters
from selfinstruct.prompting.layout import Layout, Phrasing
from selfinstruct.prompting.rationales import File
from selfinstruct.prompting.user_prompt import UserPrompt
from selfinstruct.runs.study import Study

_ROWS_MEASURED = 200


def block_size(study: Study, spec: BlockSpec) -> int:
    """The user's size, or that of the run that is resumed. Otherwise each item gets its own draw, if that is free."""
    if "block" in spec.model_fields_set:
        return spec.block
    return study.kept.block or (spec.block if _sharing_saves(study) else 1)


def _sharing_saves(study: Study) -> bool:
    shortest_cached = min(map(_shortest_cached_prefix, study.experiment.target), default=0)
    if not shortest_cached:
        return True
    demonstrator = study.demonstrator
    has_sheet = demonstrator.skipped or any(isinstance(source, File) for source in demonstrator.sources.values())
    if has_sheet or demonstrator.asks_a_model:
        return True
    if any(variant.condition.compress or variant.condition.decide == "calibrated" for variant in study.variants):
        return True
    drawing = [variant for variant in study.variants if variant.condition.choose == "random" and variant.condition.size]
    return any(_prefix_length(study, variant) >= shortest_cached for variant in drawing)


def _shortest_cached_prefix(model: Model) -> int:
    if is_local(model) or model.backend not in BACKENDS:
        return 0
    return int(BACKENDS.resolve(model.backend).shortest_cached_prefix(model))


def _prefix_length(study: Study, variant: Variant) -> int:
    """The characters of a prefix whose demonstrations are longer than three in four. An edit hardly moves that."""
    condition = variant.condition
    layout = Layout(study.templates.of(condition), "chat")
    phrasing = Phrasing.of(condition, study.task)
    source = study.demonstrator.sources[variant.name]
    with study.file.errors_at(variant):
        count = study.pool.total(condition)
        rows = study.pool.draw(Condition(examples=min(_ROWS_MEASURED, len(study.pool.examples))), seed=0)
        demos = [Demonstration(row, study.task.shown_label(row.label), source.rationale(row), "") for row in rows]
        wording = prefix_characters(layout.prefix(phrasing, []))
        lengths = sorted(prefix_characters(layout.prefix(phrasing, [demo])) - wording for demo in demos)
        if condition.prompt:
            own = UserPrompt.read(study.file.locate(condition.prompt))
            wording = len(own.last) + sum(len(turn.content) for turn in own.turns)
    return wording + count * lengths[3 * len(lengths) // 4]
