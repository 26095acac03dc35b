"""`import`: responses that were made elsewhere, as a run folder."""

import json
import random
import re
import shutil
from pathlib import Path

import pandas
import pytest

import selfinstruct
from tests.corpus.test_logs import LOGS, batch_reply, write_lines
from tests.support import command_line, read_rows, shared, write_csv

pytestmark = pytest.mark.usefixtures("without_plots")

MOODS = ("good", "bad")


def answers(wrong=(), count=40, **columns):
    """A row for each review, with a wrong response for those in `wrong`. A column's value is a function of the row."""
    return [
        {"text": f"Review {row} says so much.", "label": MOODS[row % 2], "response": MOODS[(row + (row in wrong)) % 2]}
        | {name: value(row) for name, value in columns.items()}
        for row in range(count)
    ]


def imported(*tables, out="run", **keywords):
    files = [write_csv(f"{name}.csv", rows) for name, rows in zip("abc", tables, strict=False)]
    return selfinstruct.import_responses(*files, out=out, **keywords)


def second(run):
    return run.summary.iloc[1]


def warnings(run):
    return " ".join(run.manifest["warnings"])


def codex(name):
    return shared(f"data/bbh/codex-outputs/sports_understanding.{name}.json")


@pytest.mark.parametrize("task", [None, "bbh/sports_understanding"])
def test_codexs_answers_pair_though_their_inputs_are_whole_prompts(task):
    run = selfinstruct.import_responses(codex("direct"), codex("cot"), out="run", task=task)
    assert list(run.summary.accuracy) == [0.728, 0.976]
    assert (second(run).n_paired, second(run).verdict) == (250, "better")
    assert run.items.input[0] == 'Q: Is the following sentence plausible? "Elias Lindholm beat the buzzer."'
    assert run.prompt(250).text == json.loads(codex("cot").read_text())["outputs"][0]["input"]


@pytest.mark.parametrize("task", [None, "banking77"])
def test_three_models_files_pair_as_they_were_saved(task):
    files = sorted(shared("data/responses/banking77_models").glob("*.csv"))
    run = selfinstruct.import_responses(files, out="run", task=task)
    assert list(run.summary.condition) == [file.stem for file in files]
    assert list(run.summary.n) == [500] * 3  # without the row of totals
    assert list(run.summary.verdict[1:]) == ["equivalent"] * 2
    assert list(run.summary.accuracy) == [selfinstruct.score(file, task=task).summary.accuracy[0] for file in files]


def test_the_folder_reports_as_the_import_did_and_speaks_of_no_draws():
    run = imported(answers(range(20)) * 2, answers() * 2)
    again = selfinstruct.report("run")
    assert again.summary.equals(run.summary)
    for format in ("table", "md", "latex"):
        assert not re.search("seed|draw|demonstration", again.render(format), re.IGNORECASE)
    assert "particular prompts" in again.render("md")
    assert read_rows("run/demos.jsonl") == read_rows("run/prompts.jsonl") == []


def test_the_command_prints_its_verdict_and_has_the_gates():
    files = write_csv("old.csv", answers()), write_csv("new.csv", answers(range(20)))
    assert "-50.0" in command_line("import", *files, "--out", "run")
    command_line("report", "run", "--fail-if", "worse", exit_code=3)
    command_line("report", "run", "--fail-if", "better", "--fail-under", 50)
    command_line("import", *files, "--out", "other", "--fail-under", 60, exit_code=3)


@pytest.mark.parametrize("kept", [("id",), ("text",), ("id", "text")])
def test_items_pair_in_any_order(kept):
    first, other = (
        [{name: row[name] for name in (*kept, "label", "response")} for row in answers(range(10), id=lambda row: row)]
        for _ in range(2)
    )
    random.Random(0).shuffle(other)
    run = imported(first, other)
    assert (second(run).n_paired, second(run).delta) == (40, 0)
    assert (run.responses.groupby("id").correct.nunique() == 1).all()


def test_ids_that_stand_for_other_inputs_are_reported_and_do_not_pair():
    run = imported(answers(range(10), id=lambda row: row), answers(range(10), id=lambda row: (row + 2) % 40))
    assert (run.responses.groupby("id").correct.nunique() == 1).all()
    assert "40 ids" in warnings(run)


def test_ids_of_responses_do_not_keep_items_apart():
    assert second(imported(answers(id=lambda row: f"a{row}"), answers(id=lambda row: f"b{row}"))).n_paired == 40


def test_ids_pair_prompts_that_differ_for_each_item():
    run = imported(answers(id=str), answers(id=str, text=lambda row: f"Avis {row} en dit tant."))
    assert second(run).n_paired == 40
    assert "40 ids" in warnings(run)


def test_rows_without_ids_or_inputs_pair_only_if_their_labels_line_up():
    bare = [{"label": row["label"], "response": row["response"]} for row in answers()]
    assert second(imported(bare, bare)).n_paired == 40
    with pytest.raises(selfinstruct.InputError, match="--id"):
        imported(bare, bare[::-1], out="other")
    with pytest.raises(selfinstruct.InputError, match="--id"):
        imported([row | {"seed": seed} for seed in (0, 1) for row in bare], out="other")


def test_other_items_are_refused():
    with pytest.raises(selfinstruct.InputError, match="share no item"):
        imported(answers(), answers(text=lambda row: f"Ticket {row} says so much."))
    others = answers(id=str, text=lambda row: f"Ticket {row} is here.", label=lambda row: MOODS[row // 2 % 2])
    with pytest.raises(selfinstruct.InputError, match="20 of the 40"):
        imported(answers(id=str), others)
    assert not Path("run").exists()


def test_items_that_only_one_file_has_are_reported_and_fail_a_gate():
    run = imported(answers(range(30, 40)), answers(count=30))
    assert (second(run).n_paired, second(run).delta) == (30, 0)
    assert "10 of the 40" in warnings(run)
    command_line("report", "run", "--fail-if", "worse", exit_code=3)


def test_an_item_whose_labels_disagree_is_reported_and_left_out():
    run = imported(answers(), answers(label=lambda row: MOODS[(row + (row == 7)) % 2]))
    assert list(run.summary.n) == [39, 39]
    assert "Review 7" in warnings(run)


def test_repeats_do_not_narrow_an_interval():
    once = second(imported(answers(range(6)), answers()))
    often = second(imported(answers(range(6)) * 10, answers() * 10, out="other"))
    assert often.n == often.n_paired == 40
    assert (often.delta_low, often.delta_high) == pytest.approx((once.delta_low, once.delta_high))


def test_every_repeat_counts_against_a_file_that_has_none():
    run = imported(answers(), answers() + answers(range(40)))
    assert (second(run).accuracy, second(run).delta) == (0.5, -0.5)


def test_a_row_that_is_there_twice_is_one_cluster():
    run = imported(*[answers() + answers(count=1)] * 2)
    assert (second(run).n_paired, second(run).seeds, run.items.cluster.nunique()) == (41, 1, 40)


def test_options_in_another_order_are_the_same_item():
    def quiz(options, response):
        label = "AB"[options.index("right")]
        return pandas.DataFrame(
            {"question": f"Which is number {row}?", "choices": options, "label": label, "response": response}
            for row in range(8)
        )

    selfinstruct.import_responses(quiz(["right", "wrong"], "B"), quiz(["wrong", "right"], "B"), out="run")
    assert list(selfinstruct.report("run").summary.accuracy) == [0, 1]


def test_a_column_names_the_conditions():
    rows = answers(range(20), arm=lambda _: "short") + answers(arm=lambda _: "long")
    row = second(imported(rows, condition="arm"))
    assert (row.condition, row.baseline, row.delta) == ("long", "short", 0.5)


@pytest.mark.parametrize(
    ("models", "reason"), [(("one", "one"), "cheaper"), (("small", "large"), "baseline"), (("", ""), "baseline")]
)
def test_fewer_tokens_are_cheaper_only_on_one_model(models, reason):
    def used(model, tokens):
        columns = {"model": lambda _: model, "prompt_tokens": lambda _: tokens, "completion_tokens": lambda _: 1}
        return answers(count=400, **columns)

    run = imported(used(models[0], 900), used(models[1], 100))
    assert json.loads(Path(run.path, "best.json").read_text())[0]["reason"] == reason


def test_equal_stems_are_told_apart():
    files = ["old/model/out.csv", "new/model/out.csv", "a.csv", "a.tsv"]
    for file in files:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        write_csv(file, answers())
    run = selfinstruct.import_responses(*map(Path.cwd().joinpath, files), out="run")
    assert list(run.summary.condition) == ["old/out", "new/out", "a.csv", "a.tsv"]


def test_each_of_promptfoos_prompts_is_a_condition():
    run = selfinstruct.import_responses(LOGS / "promptfoo_sums.json", out="run")
    summary = selfinstruct.report("run").summary
    assert list(zip(summary.condition, summary.n, strict=True)) == [("plain", 3), ("brief", 3)]
    assert list(summary.accuracy) == pytest.approx([2 / 3, 1 / 3])
    assert "assertions" in run.render()


def test_a_graders_scores_are_kept():
    selfinstruct.import_responses(
        LOGS / "inspect_graded.eval", shutil.copy(LOGS / "inspect_graded.eval", "b"), out="run"
    )
    run = selfinstruct.report("run")
    assert sorted(run.responses.correct) == [0, 0, 0.5, 0.5, 1, 1]
    assert "model_graded_qa" in run.render()


def test_two_tools_logs_pair_by_their_items():
    run = selfinstruct.import_responses(LOGS / "inspect_quiz.eval", LOGS / "lm_eval_quiz.jsonl", out="run")
    assert (second(run).n_paired, list(run.summary.n)) == (3, [3, 4])


def test_batches_take_their_labels_and_prompts_from_further_files():
    rows = answers(range(10), custom_id=lambda row: f"r{row}")
    write_lines("a.jsonl", [batch_reply(row["custom_id"], row["response"]) for row in rows[::-1]])
    write_lines("b.jsonl", [batch_reply(row["custom_id"], row["label"]) for row in rows])
    write_csv("labels.csv", [{"id": row["custom_id"], "label": row["label"]} for row in rows])
    asked = [{"messages": [{"role": "user", "content": row["text"]}]} for row in rows]
    write_lines("input.jsonl", [{"custom_id": f"r{row}", "body": body} for row, body in enumerate(asked)])
    with pytest.raises(selfinstruct.InputError, match="no labels"):
        selfinstruct.import_responses("a.jsonl", "b.jsonl", out="run")
    run = selfinstruct.import_responses("labels.csv", "a.jsonl", "b.jsonl", "input.jsonl", out="run")
    assert list(run.summary.accuracy) == [0.75, 1]
    assert set(run.items["body.messages"]) == {row["text"] for row in rows}


def test_a_file_whose_responses_are_not_found_is_not_taken_for_labels():
    with pytest.raises(selfinstruct.InputError, match=r"b\.csv.*--response"):
        imported(answers(), [{"text": row["text"], "label": row["label"], "said": "good"} for row in answers()])


def test_json_responses_are_read_by_their_field():
    rows = answers(response=lambda row: json.dumps({"first_guess": "bad", "mood": MOODS[row % 2]}))
    imported(rows, answer_field="mood")
    assert selfinstruct.report("run").summary.accuracy[0] == 1


def test_an_import_compares_with_a_run_that_we_made(experiment):
    ours = selfinstruct.run(experiment | {"seeds": [3, 4]}, out="ours")
    rows = pandas.read_csv("test.csv").assign(response=lambda rows: rows.label).iloc[::-1]
    selfinstruct.import_responses(rows, out="theirs")
    compared = selfinstruct.compare("ours", "theirs", out="changed.csv").summary
    assert list(compared.first_condition) == ["none", "dataset"]
    assert list(compared.n_paired) == [12, 12]
    assert list(compared.delta) == pytest.approx(list(1 - ours.summary.accuracy))
    assert len(pandas.read_csv("changed.csv")) == (~ours.responses.correct).sum()


def test_imports_of_whole_prompts_compare_with_each_other():
    selfinstruct.import_responses(codex("direct"), out="direct")
    selfinstruct.import_responses(codex("cot"), out="cot")
    (row,) = selfinstruct.compare("direct", "cot").summary.itertuples()
    assert (row.n_paired, row.delta) == (250, pytest.approx(0.248))


def test_an_imported_run_has_no_prompt_to_use_and_cannot_be_resumed(experiment):
    imported(answers(), answers())
    uses = [
        lambda: selfinstruct.load("run"),
        lambda: selfinstruct.export("run"),
        lambda: selfinstruct.predict("run", "a.csv"),
        lambda: selfinstruct.run(experiment, out="run"),
    ]
    for use in uses:
        with pytest.raises(selfinstruct.InputError, match="imported"):
            use()


def test_nothing_is_replaced_unasked():
    imported(answers())
    with pytest.raises(selfinstruct.InputError, match="--overwrite"):
        imported(answers(range(20)))
    assert selfinstruct.report("run").summary.accuracy[0] == 1
    assert imported(answers(range(20)), overwrite=True).summary.accuracy[0] == 0.5
    mine = write_lines("responses.jsonl", answers())
    for source in (mine, "a.csv"):
        with pytest.raises(selfinstruct.InputError, match=r"responses\.jsonl"):
            selfinstruct.import_responses(source, out=".", overwrite=True)
    assert read_rows(mine) == answers()


def test_whole_prompts_compare_with_our_run_on_their_items(server):
    server.answer = lambda body: "no"
    experiment = {"data": {"test": "bbh/sports_understanding:test"}, "target": server.model(), "design": "crossed"}
    selfinstruct.run(experiment | {"conditions": {"plain": {"shots": 0}}}, out="ours", data_dir=shared("data"))
    selfinstruct.import_responses(codex("cot"), out="cot")
    assert selfinstruct.compare("ours", "cot").summary.n_paired[0] == 250
