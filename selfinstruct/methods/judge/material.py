"""The rationales that a judge learns from."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.types import Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.experiment.grid import Variant
from selfinstruct.methods.judge.cases import Case, case_of
from selfinstruct.methods.judge.ratings import read_ratings
from selfinstruct.prompting.sources.helper import Commission, write_rationales
from selfinstruct.prompting.sources.sheet import Sheet
from selfinstruct.runs.study import Study

_USUAL_EXAMPLES = {"helper": 1000}  # each costs a request
_MOST_EXAMPLES = 20_000
_FEWEST_IN_A_CLASS = 4
_FEWEST_VERDICTS = 10


def pool_cases(study: Study, source: str, column: str | None, most: int | None) -> list[Case]:
    """The experiment's own demonstrations are left out, since they are to be scored."""
    shown = {example.key for drawn in study.draws.values() for example in drawn}
    pool = [example for rows in study.pool.rows.values() for example in rows if example.key not in shown]
    pool.sort(key=lambda example: stable_hash("judge", example.key))
    most = most or _USUAL_EXAMPLES.get(source, _MOST_EXAMPLES)
    if source == "helper":
        written = zip(pool, _from_helper(study, pool[:most]), strict=False)
    elif source == "dataset":
        written = zip(pool, (example.rationale for example in pool), strict=True)
    else:
        written = zip(pool, map(Sheet(Path(source).expanduser(), study.task, column).rationale, pool), strict=True)
    given = [(example, text) for example, text in written if text][:most]
    cases = [case for example, text in given if (case := case_of(example, text, study.task))]
    counts = Counter(case.example.label for case in cases)
    for label in (label for label in study.task.labels if counts[label] < _FEWEST_IN_A_CLASS):
        raise InputError(
            f"--rationale {source}: beside the experiment's demonstrations, it gives the pool "
            f"{counted(counts[label], 'rationale')} for {label!r}. A judge needs at least {_FEWEST_IN_A_CLASS} for "
            "each class, and thousands to be any good. Choose dataset, helper or a file, or use a larger pool."
        )
    return cases


def _from_helper(study: Study, examples: Sequence[Example]) -> list[str | None]:
    """Asked as in the experiment's first condition with a helper, and through the same cache."""
    asking = (variant for variant in study.variants if variant.condition.rationale == "helper")
    variant = next(asking, Variant("", "", {}, Condition()))
    helper, wording, condition = study.helper(variant), study.wording(variant), variant.condition
    commissions = [Commission(helper, wording, e, condition.detail, condition.max_words) for e in examples]
    with study.completer() as models:
        write_rationales(commissions, models, study.experiment.helper_attempts, study.experiment.helper_checks)
    for failed in (c for c in commissions if c.problem and not c.fault):
        raise RunError(f"The rationale of {failed.example.id} {failed.problem}. The same command retries it.")
    if unusable := sum(commission.rationale is None for commission in commissions):
        log.warning("Left out %s that failed the helper's checks.", counted(unusable, "rationale"))
    return [commission.rationale for commission in commissions]


def rated_cases(study: Study, path: Path) -> list[tuple[Case, bool]]:
    ratings = read_ratings(path, study.task)
    rated = [
        (case, accepted)
        for example, accepted in ratings
        if example.key not in study.corpus.tested and (case := case_of(example, example.rationale, study.task))
    ]
    if left_out := len(ratings) - len(rated):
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
