import json
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import tracemalloc
from contextlib import closing
from pathlib import Path

import pandas
import pytest

import selfinstruct
from selfinstruct import Backend, Completion, InputError, RunError
from selfinstruct.models import BACKENDS
from tests.server import LABELS, Server, completion, error, is_helper, text_of
from tests.support import COMMAND, ROOT, cli, command_line, pairs, read_rows, wait_until, write_csv


def new_rows(count):
    return [{"note": f"n{row}", "premise": "A new scene.", "hypothesis": f"Guess {row}."} for row in range(count)]


def bodies(server):
    return sorted(json.dumps(body, sort_keys=True) for body in server.requests)


@pytest.fixture
def run(experiment, server):
    result = selfinstruct.run(experiment, out="run")
    server.requests.clear()
    return result


@pytest.mark.parametrize("format", ["chat", "plain", "alpaca"])
@pytest.mark.parametrize(
    "condition",
    [
        {"rationale": "helper", "reminder": "both", "instruction": "Decide."},
        {"rationale": "dataset", "corrupt": "random-label", "template": "{{ premise }} | {{ hypothesis }}"},
        {"samples": 3, "system": "Be brief.", "generation": {"max_tokens": 9}},
        {"prompt": "own.txt"},
        {"prompt": "slot.txt", "shots": 1, "rationale": "dataset"},
        {"prompt": "slot.txt", "examples": 4, "choose": "similar", "answer_field": "relation"},
        {"shots": 1, "choose": "similar", "rationale": "dataset", "samples": 2},
        {"examples": 2, "choose": "similar", "rationale": "helper"},
    ],
    ids=["helper", "own wording", "vote", "own prompt", "slot", "retrieved slot", "retrieved", "retrieved and helped"],
)
def test_on_the_test_items_it_sends_the_runs_own_requests(experiment, server, format, condition):
    experiment["design"] = "crossed"
    Path("own.txt").write_text("Does {premise} imply {hypothesis}?")
    Path("slot.txt").write_text("{demos}\n\nDoes {premise} imply {hypothesis}?")
    changes = {"target": server.model(format=format), "conditions": {"only": condition}, "seeds": [7]}
    run = selfinstruct.run(experiment | changes, out="run")
    for name in ("pool.csv", "own.txt", "slot.txt"):
        Path(name).unlink()
    asked = {json.dumps(body, sort_keys=True) for body in server.requests if "Correct answer:" not in text_of(body)}
    server.requests.clear()

    cached = selfinstruct.predict("run", "test.csv")
    assert server.requests == []
    assert (cached.predicted == cached.label).mean() == pytest.approx(run.summary.accuracy[0])

    afresh = selfinstruct.predict("run", "test.csv", cache_dir="empty")
    assert bodies(server) == sorted(asked)
    assert afresh.equals(cached)


def test_each_draw_of_a_run_in_blocks_can_be_used(experiment, server):
    run = selfinstruct.run(experiment | {"design": {"block": 3}}, out="run")
    responses = run.responses.query("condition == 'dataset' and draw == 2")
    items = {row["id"]: row["inputs"] for row in read_rows("run/items.jsonl")}
    server.requests.clear()
    labelled = selfinstruct.predict(run, pandas.DataFrame(map(items.get, responses.id)), condition="dataset", draw=2)
    assert server.requests == []
    assert list(labelled.response) == list(responses.response)


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_a_folder_of_the_first_release_serves(version, monkeypatch):
    shutil.copytree(ROOT / "tests" / "stored" / version, ".", dirs_exist_ok=True)
    monkeypatch.delattr("selfinstruct.models.api.backend.OpenAI._directly")  # so all must be in the cache
    Path("cache").mkdir()
    with closing(sqlite3.connect("cache/completions.sqlite")) as cache:
        cache.executescript(Path("cache.sql").read_text())
    for row in selfinstruct.report("run").summary.itertuples():
        labelled = selfinstruct.predict("run", "test.csv", condition=row.condition)
        assert labelled.response.notna().all()


def test_the_recommended_condition_is_the_default_and_is_never_a_control(experiment, server, caplog):
    write_csv("test.csv", pairs(60, "test"))

    def answer(body):
        claim = int(text_of(body).rpartition("Claim ")[2].split()[0])
        is_right = "Spoiled" in text_of(body) or ("supports it" in text_of(body) and claim < 45)
        return f"The answer is {LABELS[(claim + (not is_right)) % 3]}."

    server.answer = answer
    experiment["conditions"]["spoiled"] = {"corrupt": "random-label", "instruction": "Spoiled."}
    selfinstruct.run(experiment | {"seeds": [4, 5]}, out="run")
    caplog.set_level("INFO", "selfinstruct")
    assert selfinstruct.predict("run", "test.csv").attrs["condition"] == "dataset"
    assert "significantly better than the baseline, with draw 0 (seed 4)" in caplog.text


def test_a_search_s_winner_gives_the_responses_that_it_was_tested_with(experiment, server):
    experiment["data"]["dev"] = write_csv("dev.csv", pairs(12, "dev"))
    experiment["conditions"] = {"helper": {"rationale": "helper"}}
    run = selfinstruct.search(experiment | {"search": {"candidates": 2, "sets": 2, "orders": 1}})
    labelled = selfinstruct.predict(run, run.items, condition="searched")
    assert list(labelled.response) == list(run.responses.query("condition == 'searched'").response)


def test_every_row_comes_back_in_order_and_none_is_guessed(run, server):
    def answer(body):
        number = int(text_of(body).rpartition("Guess ")[2].partition(".")[0])
        odd = {1: "No idea.", 2: error(400), 3: completion(body, "Because", "length")}
        return odd.get(number, "The answer is neutral.")

    server.answer = answer
    rows = new_rows(6)
    rows[4]["premise"] = ""
    printed = command_line("predict", "run", write_csv("new.csv", rows), "--out", "out.jsonl", exit_code=1)
    written = read_rows("out.jsonl")
    assert [{key: row[key] for key in rows[0]} for row in written] == rows
    assert [row["predicted"] for row in written] == ["neutral", None, None, None, None, "neutral"]
    assert [row["response"] for row in written[1:5]] == ["No idea.", None, "Because", None]
    for said in ("2 of 6 rows", "no answer in the response (line 3)", "cut off (line 5)", "blank input (line 6)"):
        assert said in printed
    assert "Failed: 1 row" in printed

    server.answer = lambda body: "The answer is entailment."
    server.requests.clear()
    command_line("predict", "run", "new.csv", "--out", "out.jsonl")
    assert len(server.requests) == 1
    assert read_rows("out.jsonl")[2]["predicted"] == "entailment"


def test_a_frame_keeps_its_index_its_types_and_its_own_response(run):
    frame = pandas.DataFrame(new_rows(3), index=[9, 9, 2]).assign(response="theirs", day=pandas.Timestamp("2024-01-02"))
    before = frame.copy()
    labelled = selfinstruct.predict(run, frame, out="out.parquet")
    assert frame.equals(before)
    assert labelled.drop(columns=["predicted", "response"]).equals(frame.rename(columns={"response": "input_response"}))
    assert set(labelled.predicted) <= set(LABELS)
    assert pandas.read_parquet("out.parquet").to_dict("list") == labelled.to_dict("list")


def test_columns_with_one_name_are_all_kept(run):
    Path("new.csv").write_text("note,premise,note,hypothesis\na,A scene.,b,A claim.\n")
    assert list(selfinstruct.predict(run, "new.csv").iloc[0])[:4] == ["a", "A scene.", "b", "A claim."]


def test_options_are_read_as_in_a_run(server, without_plots):
    rows = [
        {"question": f"Which is {row}?", "a": f"x{row}", "b": f"y{row}", "label": "AB"[row % 2]} for row in range(20)
    ]
    server.answer = lambda body: "The answer is y3."
    task = {"inputs": ["question"], "options": ["a", "b"]}
    data = {"source": write_csv("all.csv", rows)}
    run = selfinstruct.run({"task": task, "data": data, "target": server.model(), "conditions": {"a": {}}})
    assert list(selfinstruct.predict(run, pandas.DataFrame(rows[3:4])).predicted) == ["B"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"condition": "datset"}, "Did you mean 'dataset'"),
        ({"draw": 5}, "--draw 5"),
        ({"out": "out.doc"}, r"\.xlsx"),
        ({"out": "new.csv"}, "new.csv"),
        ({"out": "pool.csv"}, "pool.csv"),
        ({"out": "run/responses.jsonl"}, "responses.jsonl"),
        ({"set": "target.generation.max_tokens=3"}, "the run's prompt cannot be changed"),
        ({"set": "target.concurency=3"}, "concurrency"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(run, server, arguments, message):
    write_csv("new.csv", new_rows(3))
    before = {path: path.read_bytes() for path in [*Path().glob("*.csv"), Path("run/responses.jsonl")]}
    with pytest.raises(InputError, match=message):
        selfinstruct.predict(run, "new.csv", **arguments)
    assert server.requests == []
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_fault_in_the_last_line_is_found_before_any_request(run, server, monkeypatch):
    monkeypatch.setattr("selfinstruct.serving.predicting._CHUNK_REQUESTS", 2)
    Path("new.csv").write_text("premise,hypothesis\n" + "a,b\n" * 80 + "a,b,c\n")
    with pytest.raises(InputError, match="line 82"):
        selfinstruct.predict(run, "new.csv")
    assert server.requests == []


def test_a_condition_that_the_folder_cannot_serve_is_refused(experiment):
    experiment["conditions"]["nearest"] = {"choose": "similar"}
    selfinstruct.run(experiment, out="run")
    edit_manifest(
        lambda manifest: manifest["settings"]["conditions"]["dataset"].update(compress={"method": "cut", "tokens": 0})
    )
    edit_manifest(lambda manifest: manifest.pop("pool"))  # as an earlier release stored it
    for condition, reason in (("nearest", "Run the experiment again to store the pool"), ("dataset", "compressed")):
        with pytest.raises(InputError, match=reason):
            selfinstruct.predict("run", "test.csv", condition=condition)
    assert selfinstruct.predict("run", "test.csv").attrs["condition"] == "none"


@pytest.fixture
def retrieving(experiment, server):
    """Runs one condition that shows the nearest row, and gives what a new row like the pool's `claim` is shown."""

    def run(**condition):
        selfinstruct.run(
            experiment | {"conditions": {"a": {"examples": 1, "choose": "similar", **condition}}}, out="run"
        )
        Path("pool.csv").unlink()

        def shown(claim, premise="A scene.", **options):
            server.requests.clear()
            row = {"premise": premise, "hypothesis": f"Claim {claim} is made."}
            selfinstruct.predict("run", pandas.DataFrame([row]), **options)
            return text_of(server.requests[-1]).rpartition("Premise:")[0]

        return shown

    return run


def test_a_new_row_retrieves_from_the_whole_pool_but_never_itself(retrieving):
    shown = retrieving(rationale="dataset")
    assert "Claim 28 is made.\nBecause ground 28 supports it" in shown(28)
    assert "scene 9" not in shown(28, premise="The pool scene 9 is set.")


def test_a_row_without_a_rationale_gives_way(retrieving):
    write_csv("pool.csv", [row | {"rationale": ""} if "28" in row["hypothesis"] else row for row in pairs(30, "pool")])
    text = retrieving(rationale="dataset")(28)
    assert "Claim 28" not in text
    assert "Because ground" in text


def test_the_helper_writes_for_rows_that_the_run_never_retrieved(experiment, retrieving, server):
    experiment["helper"] = server.model(retries=0)
    shown = retrieving(rationale="helper")
    assert "Claim 28 is made.\nBecause reason" in shown(28)
    assert [is_helper(body) for body in server.requests] == [True, False]

    server.answer = lambda body: "Sorry, no." if is_helper(body) and "Claim 27" in text_of(body) else None
    assert "Claim 27" not in shown(27)

    server.answer = lambda body: error(500) if is_helper(body) else None
    with pytest.raises(RunError, match=r"without 1 helper rationale.*resumes it"):
        shown(26)
    with Server() as other:
        assert "Claim 26" in shown(26, set={"helper.base_url": other.url})


def test_a_pool_that_was_cut_short_is_refused(retrieving):
    shown = retrieving()
    Path("run/retrieval.jsonl").write_text(
        "".join(Path("run/retrieval.jsonl").read_text().splitlines(keepends=True)[:20])
    )
    with pytest.raises(InputError, match=r"retrieval\.jsonl: it has 20 of its 30 rows"):
        shown(28)


def test_a_run_that_retrieves_nothing_keeps_no_pool(experiment):
    selfinstruct.run(experiment | {"conditions": {"a": {"choose": "similar"}}}, out="run")
    selfinstruct.run(experiment, out="run", overwrite=True)
    assert not Path("run/retrieval.jsonl").exists()


def test_a_cell_that_a_workbook_cannot_hold_is_refused_before_any_request(run, server):
    write_csv("new.csv", [*new_rows(3), new_rows(1)[0] | {"note": "x" * 40_000}])
    with pytest.raises(InputError, match=r"out\.xlsx: row 5, 'note': a cell holds only"):
        selfinstruct.predict(run, "new.csv", out="out.xlsx")
    assert server.requests == []


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_on_a_full_disk_it_names_the_file_and_keeps_the_responses(run, server, name):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    noise = random.Random(0)
    write_csv("new.csv", [row | {"note": noise.randbytes(15_000).hex()} for row in new_rows(3) * 15])
    done = cli("predict", "run", "new.csv", "--out", name, preexec_fn=small_disk)
    assert done.returncode == 1
    assert f"Error: {name}: cannot be written" in done.stderr
    assert "Traceback" not in done.stderr
    command_line("predict", "run", "new.csv", "--out", name)
    assert len(server.requests) == 3


def test_a_prompt_that_would_come_out_otherwise_is_refused(experiment):
    selfinstruct.run(experiment | {"conditions": {"own": {"template": "{{ premise }}?"}}}, out="run")
    # As the first release stored it: without the template.
    edit_manifest(lambda manifest: manifest["prompts"]["openai:scripted"]["own"].update(templates=[]))
    with pytest.raises(InputError, match="once more"):
        selfinstruct.predict("run", "test.csv")


def edit_manifest(edit):
    manifest = json.loads(Path("run/manifest.json").read_text())
    edit(manifest)
    Path("run/manifest.json").write_text(json.dumps(manifest))


def test_a_host_in_the_folder_needs_consent(run, server, monkeypatch):
    monkeypatch.setattr("selfinstruct.models.api.endpoint.Endpoint.is_loopback", False)
    rows = write_csv("new.csv", new_rows(2))
    with pytest.raises(InputError, match=r"--allow-host 127\.0\.0\.1"):
        selfinstruct.predict("run", rows)
    assert server.requests == []
    assert selfinstruct.predict("run", rows, allow_host="127.0.0.1").predicted.notna().all()


def test_another_model_is_refused_unless_it_is_asked_for(experiment, server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    selfinstruct.run(experiment | {"target": "openai:scripted"}, out="run")
    rows = write_csv("new.csv", new_rows(2))
    with Server() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        for unrelated in ({}, {"target.concurrency": 2}, {"target.model": "larger"}):
            with pytest.raises(InputError, match=rf"endpoint: .*{server.server_port}.* → .*{other.server_port}"):
                selfinstruct.predict("run", rows, set=unrelated)
        assert other.requests == []
        selfinstruct.predict("run", rows, set={"target.base_url": other.url})
        assert len(other.requests) == 2
        assert "not the run's model" in caplog.text


def test_the_budget_holds_across_chunks_and_commands(run, server, monkeypatch):
    monkeypatch.setattr("selfinstruct.serving.predicting._CHUNK_REQUESTS", 2)
    rows = write_csv("new.csv", new_rows(40))
    for _ in range(2):
        with pytest.raises(RunError, match=r"--set budget\.tokens"):
            selfinstruct.predict(run, rows, out="out.csv", set={"budget.tokens": 1000})
    assert 2 < len(server.requests) < 12
    assert not list(Path().glob("*out.csv*"))
    selfinstruct.predict(run, rows, out="out.csv")
    assert len(server.requests) == 40


def test_the_batch_api_takes_the_rows_together(run, server, monkeypatch):
    monkeypatch.setattr("selfinstruct.serving.predicting._CHUNK_REQUESTS", 2)
    labelled = selfinstruct.predict(run, pandas.DataFrame(new_rows(9)), set={"target.batch": True})
    assert len(server.batches) == 1
    assert labelled.predicted.notna().all()


def test_killed_midway_it_repeats_only_what_was_in_flight(run, server):
    server.latency = 0.02
    write_csv("new.csv", new_rows(120))
    arguments = ["predict", "run", "new.csv", "--out", "out.csv", "--set", "target.concurrency=4"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(server.requests) >= 40)
        process.kill()
    assert not Path("out.csv").exists()
    command_line(*arguments)
    assert len(set(bodies(server))) == 120
    assert len(server.requests) <= 120 + 4
    assert list(pandas.read_csv("out.csv").note) == [row["note"] for row in new_rows(120)]
    assert [path.name for path in Path().glob("*out.csv*")] == ["out.csv"]


class Wordy(Backend):
    def generate(self, requests):
        for index, request in enumerate(requests):
            yield index, Completion(f"<think>{request.prompt.suffix[-9:]}{'x' * 5000}</think>The answer is neutral.")

    def overlong(self, requests):
        return {index: 9000 for index, request in enumerate(requests) if "endless" in request.prompt.suffix}


@pytest.fixture
def wordy(experiment, monkeypatch):
    monkeypatch.setitem(BACKENDS, "wordy", Wordy)
    return selfinstruct.run(experiment | {"target": "wordy:any", "conditions": {"a": {}}}, out="run")


def test_one_row_that_is_too_long_fails_alone(wordy):
    labelled = selfinstruct.predict(wordy, pandas.DataFrame({"premise": ["a", "endless", "b"], "hypothesis": "c"}))
    assert labelled.attrs["failed"] == [2]
    assert list(labelled.predicted.fillna("")) == ["neutral", "", "neutral"]


def test_memory_does_not_follow_the_responses(wordy, monkeypatch):
    monkeypatch.setattr("selfinstruct.serving.predicting._CHUNK_REQUESTS", 10)
    peaks = []
    for count in (20, 20, 200):  # the first does the imports
        write_csv("new.csv", new_rows(count))
        tracemalloc.start()
        command_line("predict", "run", "new.csv", "--out", "out.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 180 * 5000 / 3
