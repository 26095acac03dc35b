"""The rationales that a judge learns from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.methods.judge.cases import Case, case_of
from selfinstruct.methods.judge.ratings import read_ratings
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.sources.helper import brief_for
from selfinstruct.prompting.sources.sheet import Sheet
from selfinstruct.prompting.sources.writing import RationaleWriter
from selfinstruct.runs.designs.drawn import DrawnDesign
from selfinstruct.runs.study import Study

_USUAL_EXAMPLES = {"helper": 1000}  # each costs a request
_MOST_EXAMPLES = 20_000
_FEWEST_IN_A_CLASS = 4
_FEWEST_VERDICTS = 10


def pool_cases(design: DrawnDesign, models: Completer, source: str, column: str | None, most: int | None) -> list[Case]:
    """The pool's rationales from a source, without the experiment's own demonstrations, which are to be scored."""
    study = design.study
    shown = {example.key for variant in study.variants for drawn in design.drawn(variant) for example in drawn}
    if study.experiment.design and not study.experiment.design.pool:
        shown = set()  # blocks may show any row, and the report warns where the judge has seen one
    pool = [example for example in study.pool.examples if example.key not in shown]
    pool.sort(key=lambda example: stable_hash("judge", example.key))
    most = most or _USUAL_EXAMPLES.get(source, _MOST_EXAMPLES)
    if source == "helper":
        texts = _from_helper(study, pool[:most], models)
    elif source == "dataset":
        texts = [example.rationale for example in pool]
    else:
        sheet = Sheet(Path(source).expanduser(), study.task, column)
        texts = [sheet.rationale(example) for example in pool]
    given = [(example, text) for example, text in zip(pool, texts, strict=False) if text][:most]
    cases = list(filter(None, (case_of(example, text, study.task) for example, text in given)))
    counts = Counter(case.example.label for case in cases)
    for label in study.task.labels:
        if counts[label] < _FEWEST_IN_A_CLASS:
            raise InputError(
                f"--rationale {source}: beside the experiment's demonstrations, it gives the pool "
                f"{counted(counts[label], 'rationale')} for {label!r}. A judge needs at least {_FEWEST_IN_A_CLASS} "
                "for each class, and thousands to be any good. Choose dataset, helper or a file, or use a larger pool."
            )
    return cases


def _from_helper(study: Study, examples: Sequence[Example], models: Completer) -> list[str | None]:
    """Rationales asked for as in the experiment's first condition with a helper, and through the same cache."""
    asking = (variant.condition for variant in study.variants if variant.condition.rationale == "helper")
    condition = next(asking, Condition())
    brief = brief_for(study.loaded, study.wordings.of(condition), condition)
    writer = RationaleWriter(study.experiment.helper_attempts, study.experiment.helper_checks)
    jobs = [writer.job(brief, example) for example in examples]
    writer.write(models)
    for job in jobs:
        if job.request_failed:
            raise RunError(f"The rationale of {job.example.id} {job.problem}. The same command retries it.")
    if writer.failed:
        log.warning("Left out %s that failed the helper's checks.", counted(len(writer.failed), "rationale"))
    return [job.rationale for job in jobs]


def rated_cases(study: Study, path: Path) -> list[tuple[Case, bool]]:
    ratings = read_ratings(path, study.task)
    rated = []
    for example, accepted in ratings:
        case = case_of(example, example.rationale, study.task)
        if case and example.key not in study.corpus.tested:
            rated.append((case, accepted))
    left_out = len(ratings) - len(rated)
    if left_out:
        log.warning("%s: left out %s of test items, or of a bare answer.", path, counted(left_out, "rating"))
    verdicts = Counter(accepted for _, accepted in rated)
    if min(verdicts[True], verdicts[False]) < _FEWEST_VERDICTS:
        raise InputError(
            f"{path}: it has {verdicts[True]:,} accepted and {verdicts[False]:,} rejected rationales. "
            f"A judge needs at least {_FEWEST_VERDICTS} of each, and a thousand or more to be any good."
        )
    return rated


def held_out(clusters: Sequence[str], share: float, most: int | None = None) -> set[str]:
    """Whole clusters, chosen by their text alone."""
    names = sorted(set(clusters), key=lambda cluster: stable_hash("held out", cluster))
    return set(names[: max(1, round(share * len(names)))][:most])
