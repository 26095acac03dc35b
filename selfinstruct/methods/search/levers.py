"""The levers: the kinds of change that a search tries.

Each proposes candidates that differ in one way from the best.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from selfinstruct.analysis.measures import RECALL
from selfinstruct.analysis.scoring import CORRECT
from selfinstruct.core.errors import RunError, counted
from selfinstruct.core.types import Failure, Request
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.model import Generation, Model
from selfinstruct.experiment.schema import Lever
from selfinstruct.methods.search.finalists import NO_RATIONALE
from selfinstruct.methods.search.race import Candidate, Race, Recipe
from selfinstruct.prompting.layout import Layout
from selfinstruct.runs.study import Study
from selfinstruct.tasks.answers.spans import after_thinking

REWRITES = 3  # of the instruction, in one turn
_MISTAKES_SHOWN = 4  # for each rewrite
_REWRITE_TOKENS = 200
_SHORTEST_QUOTE = 15  # characters. A shorter input may stand in an instruction by chance
_USUAL_EXAMPLES = 8  # that are retrieved, or drawn where one for each class would be more
_MOST_EXAMPLES = 32  # to which their number is doubled
_ASKED = NO_RATIONALE | {"answer": "last", "examples": 0, "shots": None, "choose": None, "order_seed": None}


def _drawn(race: Race) -> Recipe:
    """The latest best prompt that has one set of demonstrations. If none has, the best with a draw."""
    for candidate in reversed(race.winners):
        if candidate.demos:
            return candidate.recipe
    if 0 < len(race.study.task.labels) <= _USUAL_EXAMPLES:
        return race.best.recipe.but("", choose=None, shots=1, examples=None)
    examples = min(_USUAL_EXAMPLES, len(race.test.pool.examples))
    return race.best.recipe.but("", choose=None, shots=None, examples=examples)


def _other_draws(race: Race) -> Iterator[Recipe]:
    search = race.study.experiment.search
    turn = 0 if "sets" in search.model_fields_set else sum(each.lever == "demonstrations" for each in race.rounds)
    recipe = _drawn(race)
    if race.start.fixed_ids:
        recipe = recipe.but("", **{"choose": None, "examples": race.start.size} | recipe.keys)
    for number in range(turn * search.sets, (turn + 1) * search.sets):
        yield replace(recipe, change=f"draw {number}", draw=number, order=0)


def _other_sizes(candidate: Candidate) -> Iterator[Recipe]:
    """Twice and half as many demonstrations."""
    condition = candidate.condition
    key, each = ("shots", " for each class") if condition.examples is None else ("examples", "")
    if not condition.size or condition.fixed_ids:
        return
    may_double = candidate.study.pool.total(condition) * 2 <= _MOST_EXAMPLES
    for size in [condition.size * 2] * may_double + [condition.size // 2]:
        words = counted(size, "demonstration") + (each if size and candidate.study.task.labels else "")
        yield candidate.recipe.but(words, **{key: size})


def _number_and_order(race: Race) -> Iterator[Recipe]:
    if race.best.demos:
        yield from _other_sizes(race.best)
        for order in range(1, race.study.experiment.search.orders):
            yield replace(race.best.recipe, change="another order", order=order)


def _retrieval(race: Race) -> Iterator[Recipe]:
    best = race.best
    if best.condition.retrieves:
        yield from _other_sizes(best)
        return
    # A helper would have to write for every row that is retrieved.
    keys = NO_RATIONALE if best.condition.rationale == "helper" else {}
    size = min(_USUAL_EXAMPLES, len({example.cluster for example in race.test.pool.examples}))
    words = f"the {counted(size, 'nearest row')}"
    yield best.recipe.but(words, choose="similar", examples=size, shots=None, order_seed=None, **keys)


def _calibration(race: Race) -> Iterator[Recipe]:
    yield race.best.recipe.but("decide: fitted", decide="fitted")


def _rationales(race: Race) -> Iterator[Recipe]:
    best = race.best
    drawn = replace(_drawn(race), sample=0)
    if best.condition.rationale == "helper" and best.demos and best.condition.corrupt == "none":
        for sample in range(race.study.experiment.search.candidates):
            yield replace(best.recipe, change=f"the helper's sample {sample}", sample=sample)
    yield best.recipe.but("no rationales", **NO_RATIONALE)
    if not race.start.prompt:
        yield best.recipe.but("only asking for reasoning", **_ASKED)
    if any(example.rationale for example in race.test.pool.examples):
        shown = best.recipe if best.condition.retrieves else drawn
        yield shown.but("the data set's rationales", **NO_RATIONALE | {"rationale": "dataset"})
    if helper_of(race.study):
        yield drawn.but("rationales by a helper that sees the label", rationale="helper", helper_sees=None)
        yield drawn.but("rationales by a helper that solves the item", rationale="helper", helper_sees="question")


def _instructions(race: Race) -> Iterator[Recipe]:
    """The helper sees the mistakes on the latest items, so that a candidate's first rounds are on others."""
    study = race.study
    best = race.best
    helper = helper_of(study)
    assert helper
    race.ask([best], len(race.items) // 2, "instruction")
    wrong = [trial for trial in best.scored(len(race.items)) if trial.scores[CORRECT] < 1]
    wrong.sort(key=lambda trial: -race.items.index(trial.item))
    template = study.templates.of(best.condition)
    layout = Layout(template, study.models.backend(helper).format())
    own = best.program.written and best.program.written.wording("…")
    generation = Generation(max_tokens=_REWRITE_TOKENS).overridden_by(helper.generation)
    requests = []
    for start in range(0, min(len(wrong), REWRITES * _MISTAKES_SHOWN), _MISTAKES_SHOWN):
        mistakes = [
            (template.render("item", trial.item), trial.predicted, study.task.shown_label(trial.item.label))
            for trial in wrong[start : start + _MISTAKES_SHOWN]
        ]
        text = template.render("rewrite", instruction=best.condition.instruction, prompt=own, mistakes=mistakes)
        sampling = generation.sampling(0, layout.default_stop(race.items[0]))
        requests.append(Request(layout.question(text), sampling, may_retry=helper.generation.retries_cut_off))
    shown = [text for trial in wrong[: REWRITES * _MISTAKES_SHOWN] for text in trial.item.inputs.values()]
    for outcome in study.models.answer(helper, requests, ["a new instruction"] * len(requests), "helper"):
        if isinstance(outcome, Failure):
            raise RunError(f"The helper's request for a new instruction failed: {outcome.message}")
        instruction = outcome.text[after_thinking(outcome.text)[0] :].strip().strip('"')
        # A copy of an item with its answer would score on that item, and teach nothing.
        quotes = any(text in instruction for text in shown if len(text) >= _SHORTEST_QUOTE)
        if instruction and outcome.finish_reason == "stop" and not quotes:
            yield best.recipe.but("rewritten by the helper", instruction=instruction)


class Turn(NamedTuple):
    lever: Lever
    title: str
    recipes: Callable[[Race], Iterator[Recipe]]
    weight: int  # its share of what is left of the budget


_TURNS = (  # the cheapest first
    Turn("demonstrations", "demonstrations", _other_draws, 8),
    Turn("demonstrations", "number and order", _number_and_order, 3),
    Turn("retrieval", "retrieval", _retrieval, 3),
    Turn("calibration", "calibration", _calibration, 3),
    Turn("rationales", "rationales", _rationales, 3),
    Turn("instruction", "instruction", _instructions, 3),
)


def turns(study: Study, own_conditions: list[Condition]) -> list[Turn]:
    """The turns of the levers that were asked for, and that apply. `own_conditions` are the user's."""
    start = study.variants[-2].condition
    (target,) = study.targets.values()
    has_demos = bool(study.pool.examples) and (start.fills_a_slot or not start.prompt)
    has_choices = bool(study.task.labels or study.corpus.items[0].options)
    # Rationales change the form of a reply. Where the user has set one, only the user can say that they fit it.
    has_format = start.prompt or start.json_field(study.task.spec) or start.answer == "only"
    has_reasons = any(each.prompt == start.prompt and each.rationale != "none" for each in own_conditions)
    applies = {
        "demonstrations": has_demos,
        "retrieval": has_demos,
        "calibration": has_choices
        and study.models.backend(target).gives_probabilities
        and not study.experiment.measure.startswith(RECALL),
        "rationales": has_reasons or not has_format,
        "instruction": bool(helper_of(study)),
    }
    wanted = study.experiment.search.levers
    return [turn for turn in _TURNS if turn.lever in wanted and applies[turn.lever]]


def helper_of(study: Study) -> Model | None:
    start = study.variants[-2].condition
    return study.file.helper(start) if start.helper or study.experiment.helper else None
