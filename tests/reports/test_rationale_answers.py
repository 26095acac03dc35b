"""Whether rationales help and whose are best, with planted effects, and the report around those answers."""

import re

import pytest

import selfinstruct
from selfinstruct.models import BACKENDS
from selfinstruct.reports.document import condition_lines, short_document
from selfinstruct.reports.formats import terminal
from selfinstruct.reports.headlines import WHAT_TO_USE
from selfinstruct.reports.rationale_answers import DO_THEY_HELP, WHOSE
from selfinstruct.reports.sections import sections
from tests.planted import Planted, answer, skilled


class Writer(selfinstruct.Backend):
    """A helper named `w80` writes rationales with which the target is right on 80% of the items."""

    def generate(self, requests):
        for index, _ in enumerate(requests):
            yield index, selfinstruct.Completion(f"Worth {self.model.model[1:3]} is how the scene reads.")


def by_rationale(prompt, number, dice, model):
    """Without rationales, the skill is the instruction's, or else 50."""
    skill = re.search(r"[Ww]orth (\d+)", prompt) or re.search(r"Skill (\d+)", prompt) or [None, 50]
    return answer(number, dice.random() < int(skill[1]) / 100)


def helped(*skills, **settings):
    return {f"h{skill}": {"rationale": "helper", "helper": f"writer:w{skill}"} | settings for skill in skills}


@pytest.fixture
def run(planted, monkeypatch):
    monkeypatch.setitem(BACKENDS, "writer", Writer)
    Planted.respond = by_rationale
    return lambda conditions, limit=300, **more: selfinstruct.run(
        planted | {"conditions": conditions} | more, limit=limit
    )


def said(run, question):
    return " ".join(each.text for each in short_document(run._results).headlines if each.question == question)


def test_a_vote_may_be_recommended_but_is_no_source_of_rationales(run):
    result = run({"none": {}, **helped(55, 80), "vote": helped(80, samples=5)["h80"]})
    assert result.best.recommended[0] == "vote"
    assert "the helper w80: “h80” beats “h55”" in said(result, WHOSE)
    assert "vote" not in said(result, WHOSE) + said(result, DO_THEY_HELP)


@pytest.mark.parametrize(
    "other", [{"shots": 2}, {"instruction": "Think."}, {"choose": "similar"}, {"corrupt": "truncated"}]
)
def test_conditions_that_differ_in_more_than_their_rationales_are_not_compared(run, other):
    result = run({"none": {}, **helped(50), **helped(95, **other)}, limit=90)
    assert result.summary.verdict[2] == "better"
    assert "no significant difference between “h50” and “none”" in said(result, DO_THEY_HELP)
    assert "h95" not in said(result, WHOSE) + said(result, DO_THEY_HELP)


def test_a_gap_is_said_with_the_rankings_interval_though_no_source_is_the_best(run):
    result = run({"none": {}, **helped(80, 81, 30)})
    text = said(result, WHOSE)
    assert "No source is shown to be the best" in text
    assert "“h80” beats “h30”" in text
    assert "“h81” beats “h30”" in text
    winner, low, high = re.search(r"“(h8.)” beats “h30” by [\d.]+ points \(95% CI (\S+) to (\S+)\)", text).groups()
    target = result.summary.target[0]
    found = result._results.contest([target]).comparison((target, winner), (target, "h30"))
    assert (float(low), float(high)) == pytest.approx((100 * found.delta_low, 100 * found.delta_high), abs=0.051)
    assert re.search("Some help and some hurt: “h8.” beats “none”.* “h30” is worse", said(result, DO_THEY_HELP))


def test_sources_that_are_neither_ranked_nor_contrasted_get_no_interval(run):
    conditions = {"none": {}, **helped(20, 90)}
    assert "cannot say" in said(run(conditions, limit=90, rank=["none", "h20"]), WHOSE)


def test_a_grid_says_that_one_source_wins_in_each_setting(run):
    grid = {"rationale": "helper", "helper": ["writer:w30", "writer:w90"], "shots": [1, 2]}
    text = said(run({"none": {"shots": [1, 2]}, "by": grid}, limit=150), WHOSE)
    assert re.search("the helper w90: .* the helper w30 under both prompt settings", text)


def test_a_gap_in_a_grid_comes_with_its_interval_and_members_are_named_in_words(run):
    grid = {"rationale": "helper", "helper": ["writer:w30", "writer:w90"], "shots": [1, 2]}
    result = run({"none": {"shots": [1, 2]}, "by": grid}, limit=150)
    assert re.search(r"\(smallest gap: [+][\d.]+ points, 95% CI", said(result, WHOSE))
    for report in (str(result), str(selfinstruct.report(result))):
        assert "by (1 shot" in report
        assert "[shots=" not in report


def test_a_question_that_an_early_stop_left_open_has_a_next_step_that_answers_it(run):
    conditions = {
        "none": {"instruction": "Skill 20"},
        **helped(60, 40, instruction="Skill 20"),
        "top": helped(99)["h99"],
    }
    early = run(conditions, design={"until": "best"}, limit=600)
    assert re.search("no significant difference.* all 600 items.*`--set design.until=end`", said(early, WHOSE))
    whole = run(conditions, design={"until": "end"}, limit=600)
    assert "“h60” beats “h40”" in said(whole, WHOSE)
    assert "stopped early" not in said(whole, WHOSE)


def test_sources_of_one_name_are_told_apart(run):
    conditions = {f"h{skill}": {"rationale": "helper", "helper": f"writer:/{skill}/same"} for skill in (30, 90)}
    assert "Those from the helper same (as in “h90”)" in said(run({"none": {}, **conditions}, limit=90), WHOSE)


def test_a_gain_that_only_the_whole_grid_shows_is_the_answer(run):
    def respond(prompt, number, dice, model):
        """Rationales gain 8 points, but change nearly every answer, and other ones under each wording."""
        turn = (number + 3 * int(re.search(r"Wording (\d)", prompt)[1])) % 25
        return answer(number, turn >= 11 if "orth 56" in prompt else turn < 12)

    Planted.respond = respond
    wordings = {"instruction": [f"Wording {number}." for number in range(8)]}
    result = run({"none": wordings, "why": helped(56, **wordings)["h56"]}, limit=150)
    assert set(result.summary.verdict.dropna()) == {"undecided"}
    assert "Yes, on average over the grid: “why” beats “none”" in said(result, DO_THEY_HELP)


def test_a_loss_that_only_a_whole_grid_shows_is_said_beside_a_gain(run):
    def respond(prompt, number, dice, model):
        turn = (number + 3 * int(re.search(r"Wording (\d)", prompt)[1])) % 25
        return answer(number, "orth 99" in prompt or (turn >= 15 if "orth 40" in prompt else turn < 12))

    Planted.respond = respond
    wordings = {"instruction": [f"Wording {number}." for number in range(8)]}
    result = run({"none": wordings, **helped(99, 40, **wordings)}, limit=150, name="first")
    assert set(result.summary.verdict.dropna()) == {"better", "undecided"}
    assert re.search("Some help and some hurt: “h99.* but on average, “h40” is worse", said(result, DO_THEY_HELP))
    other = run({"none": {"instruction": "Wording 1."}}, limit=9)
    assert "help or hurt" in str(selfinstruct.report(result, other))


def test_a_source_is_not_the_best_unless_it_met_every_other(run):
    text = said(run({"none": {}, **helped(60, 20), **helped(96, 95, shots=2)}), WHOSE)
    assert "No source is shown to be the best, but “h60” beats “h20”" in text


def test_a_prompt_that_gave_no_answers_is_named_and_never_called_equivalent(run):
    Planted.respond = lambda prompt, *rest: by_rationale(prompt, *rest) if "orth" in prompt else "Hmm."
    result = run({"none": {}, **helped(80)}, limit=90)
    assert "Use “h80” for now: “none” gave no answer" in said(result, WHAT_TO_USE)
    assert "equivalent" not in said(result, WHAT_TO_USE)
    assert "cannot say: “none” gave no answer" in " ".join(str(result).split())
    other = run(helped(80), limit=9, name="other")
    assert "could not be assessed in “trial”" in str(selfinstruct.report(result, other))


@pytest.mark.parametrize(
    ("skill", "settings", "cause"),
    [(0, {}, "both score 0%"), (50, {"baseline": "zero", "rank": ["zero", "h00"]}, "list the pair under `contrasts`")],
)
def test_a_run_that_cannot_say_whether_rationales_help_names_the_cause(run, skill, settings, cause):
    Planted.respond = lambda prompt, number, dice, model: answer(number, number % 100 < skill)
    result = run({"none": {}, "zero": {"shots": 0}, **helped("00")}, limit=90, **settings)
    assert re.search(f"cannot say: “h00” and “none” .*{cause}", " ".join(str(result).split()))


def test_a_run_without_rationales_is_not_asked_about_them(run):
    assert "ationale" not in terminal(short_document(run(skilled(a=40, b=80), limit=90)._results))


def test_each_row_has_one_verdict_and_rows_under_a_heading_fall_in_order(run):
    result = run(skilled(base=40, low=15, mid=62, top=95, same=40), limit=600, design={"until": "settled"})
    lines, _ = condition_lines(result._results)
    assert [line.condition for line in lines] == ["base", "same", "top", "mid", "low"]
    assert [bool(line.heading) for line in lines] == [False, False, True, True, True]
    for text in (terminal(short_document(result._results)), result.render("md")):
        assert not re.search(r"ruled out|standing|in margin|settled|\bopen\b", text)


def test_a_loss_that_shrinks_is_not_called_larger(run):
    def respond(prompt, number, dice, model):
        return answer(number, "of new" not in prompt or number % 10 >= {"small": 6, "big": 1}[model])

    Planted.respond = respond
    result = run(skilled(old=0, new=0), target=["planted:small", "planted:big"])
    assert list(result.interactions.verdict) == ["larger"]
    assert "larger" not in result.render("md", table="interactions")
    assert "| significant |" in result.render("md", table="interactions")


def test_two_targets_share_their_tables_and_each_is_still_had_by_name(run):
    result = run({"none": {}, **helped(80)}, limit=90, target=["planted:a", "planted:b"])
    names = [table.name for section in sections(result._wide_document()) for table in section.tables]
    assert names[:3] == ["accuracy", "accuracy", "responses"]
    assert len(set(names)) == len(names) - 1
    for name in ("responses", "study", "measures", "confusions"):
        assert result.render("latex", table=name).count(r"\label") == 2
    listed = re.findall(r"\| none \| \w+ \| \w+ \| (\d+) \|", result.render("md", table="confusions"))
    assert sum(map(int, listed)) == (~result.responses.query("condition == 'none'").correct).sum()


def test_a_likely_label_error_is_an_item_on_which_all_give_one_wrong_answer(run):
    def respond(prompt, number, dice, model):
        if number == 5 and "of a" in prompt:
            return answer(number + 2)  # both are wrong, in different ways
        return (
            "Hard to say."
            if number == 6
            else answer(number, number not in (4, 5) and (number != 7 or "of a" in prompt))
        )

    Planted.respond = respond
    listed = run(skilled(a=0, b=0), limit=600).render("md", table="label-errors")
    assert re.findall(r"Claim (\d+)", listed) == ["4"]


def test_the_methods_paragraph_has_the_runs_own_settings(run):
    settings = {"margin": 7, "generation": {"max_tokens": 33}, "design": {"until": "settled", "block": 6}}
    result = run({"none": {}, **helped(20, 90)}, limit=120, **settings)
    text = " ".join(result.render(table="methods").split())
    for fact in ("3 prompts", "33 tokens", "120 test items", "w20", "about 6 items", "paired t-test", "2 comparisons"):
        assert fact in text
    assert re.search("stop early.*±7 points", text)
    assert result.render("latex", table="methods").startswith("We evaluated")
    assert r"5\%" in result.render("latex", table="methods")
    assert "paired t-test" in (result.path / "report.html").read_text()
