"""Who answers what. A design hands out assignments round by round, and sees the results so far."""

from selfinstruct.runs.designs.blocks import Blocks
from selfinstruct.runs.designs.crossed import Crossed
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.designs.settling import Settling
from selfinstruct.runs.study import Study


def design_of(study: Study) -> DrawnDesign:
    """The design that the experiment asks for."""
    spec = study.experiment.design
    if not spec:
        return Crossed(study)
    return Settling(study, spec) if spec.until == "settled" else Blocks(study, spec)
