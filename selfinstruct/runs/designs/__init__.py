"""Who answers what. A design hands out assignments round by round, and sees the results so far."""

from selfinstruct.runs.designs.crossed import Crossed
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.study import Study


def design_of(study: Study) -> DrawnDesign:
    """The design that the experiment asks for."""
    return Crossed(study)
