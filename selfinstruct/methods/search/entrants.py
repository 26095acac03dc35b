"""The prompts that compete: sets of demonstrations × orders × any helper's candidate rationales."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from selfinstruct.core.errors import RunError
from selfinstruct.core.hashing import shuffle
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.model import Generation
from selfinstruct.experiment.schema import Search
from selfinstruct.prompting.helper import HelperSpec
from selfinstruct.runs.study import Study

# A demonstration's usable candidates, by their numbers.
Candidates = Mapping[int, Demonstration]


@dataclass(frozen=True)
class Entrant:
    set: int
    order: int
    candidates: tuple[int, ...]
    demos: tuple[Demonstration, ...]


def write_candidates(usual: HelperSpec, examples: Sequence[Example], study: Study) -> Mapping[str, Candidates]:
    """Each example's usable candidates. The first is the rationale that `run` uses, and the others are sampled."""
    search = study.experiment.search
    writer = study.demonstrator.writer
    generation = usual.helper.generation.overridden_by(Generation(temperature=search.temperature))
    sampling = usual.helper.model_copy(update={"generation": generation})
    specs = [replace(usual, helper=sampling if n else usual.helper, candidate=n) for n in range(search.candidates)]
    jobs = {example.id: [writer.job(spec, example) for spec in specs] for example in examples}
    writer.write(study.models)

    usable: dict[str, dict[int, Demonstration]] = {name: {} for name in jobs}
    for name, own in jobs.items():
        for number, job in enumerate(own):
            if job.request_failed:  # the next try might give another winner
                raise RunError(f"A candidate for {name} {job.problem}. The same command retries it.")
            if job.rationale is not None:
                label = study.task.shown_label(job.example.label)
                source = f"helper {usual.helper.title}, candidate {number}"
                usable[name][number] = Demonstration(job.example, label, job.rationale, source)
    return usable


def entrants(sets: Sequence[Sequence[Candidates]], search: Search) -> list[Entrant]:
    """The first is the unsearched prompt. One that repeats another's text is left out."""
    distinct: dict[object, Entrant] = {}
    for number, drawn in enumerate(sets):
        if drawn and all(drawn):
            for entrant in _of_set(number, drawn, search):
                distinct.setdefault(tuple((demo.example.id, demo.rationale) for demo in entrant.demos), entrant)
    return list(distinct.values())


def _of_set(number: int, drawn: Sequence[Candidates], search: Search) -> Iterator[Entrant]:
    """A set's entrants. Each order uses every candidate once, and combines them in another way."""
    for order, places in enumerate(_orders(len(drawn), search.orders, number)):
        for first in range(search.candidates):
            chosen = []
            for place in places:
                usable = list(drawn[place].items())
                chosen.append(usable[(first + order * place) % len(usable)])
            yield Entrant(number, order, *zip(*chosen, strict=True))


def _orders(size: int, count: int, salt: int) -> list[tuple[int, ...]]:
    """The order as drawn, then different shuffles: fewer than `count` if there are no more."""
    shuffles = (tuple(shuffle(size, "search", salt, attempt)) for attempt in range(20 * count))
    return list(dict.fromkeys([tuple(range(size)), *shuffles]))[:count]
