"""Put a run together from the rooms that it needs."""

from selfinstruct.models.completer import Completer
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.prompter import Prompter


def prompter_for(design: DrawnDesign, models: Completer) -> Prompter:
    """A prompter for the design's assignments, with compression only where a condition asks for it."""
    assignments = design.assignments()
    prompter = Prompter(design.study, assignments, models)
    if any(variant.condition.compress for variant in design.study.variants):
        from selfinstruct.methods.compression.serving import CompressedConditions

        prompter.compressor = CompressedConditions(prompter, assignments)
    return prompter
