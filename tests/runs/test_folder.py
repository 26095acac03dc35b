import json
import shutil
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.support import ROOT, pairs, read_rows, saved, write_csv


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_run_never_replaces_its_own_data(experiment, server, overwrite):
    data = {"demos": write_jsonl("demos.jsonl", pairs(30, "p")), "test": write_jsonl("items.jsonl", pairs(9, "t"))}
    path = saved(experiment | {"data": data})
    before = contents()
    with pytest.raises(InputError, match=r"items\.jsonl: this command reads that file"):
        selfinstruct.run(path, out=".", overwrite=overwrite)
    assert contents() == before
    assert server.requests == []


@pytest.mark.parametrize("name", ["manifest.json", "report.html", "summary.json", "judged.jsonl"])
def test_a_run_never_replaces_someone_else_s_file(experiment, name):
    Path(name).write_text('{"format_version": 2}')
    with pytest.raises(InputError, match=f"{name}: a run would replace this file"):
        selfinstruct.run(experiment, out=".", overwrite=True)
    assert Path(name).read_text() == '{"format_version": 2}'


def test_a_run_beside_other_files_leaves_them_alone(experiment):
    path = saved(experiment)
    before = contents()
    for limit in (3, 6):
        assert selfinstruct.run(path, out=".", limit=limit).complete
    assert before.items() <= contents().items()


def test_an_output_replaces_only_what_selfinstruct_wrote(experiment):
    run = selfinstruct.run(experiment)
    for condition in ("none", "dataset"):
        assert selfinstruct.export(run, condition=condition, out="p.json") == Path("p.json").read_text()
    Path("p.json").write_text("My edits.")
    for name in ("p.json", "pool.csv", "results/trial/responses.jsonl"):
        before = Path(name).read_bytes()
        with pytest.raises(InputError, match="selfinstruct did not write it"):
            selfinstruct.export(run, condition="none", out=name)
        assert Path(name).read_bytes() == before
    with pytest.raises(InputError, match="reads that file"):
        selfinstruct.rationales(experiment, sheet="test.csv")


@pytest.mark.parametrize("renames", [1, 2, 6, 12])
def test_a_stop_between_renames_leaves_the_new_run_whole(experiment, server, monkeypatch, renames):
    selfinstruct.run(experiment)
    server.answer = lambda body: "The new model says neutral"
    other = {"target.model": "other"}
    selfinstruct.run(experiment, set=other, out="cached")
    done, rename = [], Path.replace

    def killed(self, target):
        if len(done) >= renames:
            raise KeyboardInterrupt
        done.append(rename(self, target))

    with monkeypatch.context() as broken, pytest.raises(KeyboardInterrupt):
        broken.setattr(Path, "replace", killed)
        selfinstruct.run(experiment, set=other, overwrite=True)
    assert not Path("results/trial/manifest.json").exists()
    run = selfinstruct.report("trial")
    assert (run.manifest["targets"], set(run.responses.response)) == (["openai:other"], {"The new model says neutral"})
    assert selfinstruct.run(experiment, set=other).complete
    assert not list(Path("results/trial").glob(".selfinstruct*"))


@pytest.mark.parametrize("cut", [lambda data: data[:-30], lambda data: data[: data.rindex(b"\n", 0, -1) + 1]])
def test_responses_that_were_cut_short_are_incomplete_and_the_good_rows_are_used(experiment, server, cut):
    path = selfinstruct.run(experiment).path / "responses.jsonl"
    path.write_bytes(cut(path.read_bytes()))
    shutil.rmtree("cache")
    run = selfinstruct.report("trial")
    assert not run.complete
    assert "cut short: it has 23 of its 24 rows" in run.render("md")
    assert selfinstruct.run(experiment).complete
    assert len(server.requests) == 25


def test_a_released_folder_that_was_cut_short_is_noticed():
    shutil.copytree(ROOT / "tests/stored/version-2/run", "run")
    write_jsonl("run/responses.jsonl", read_rows("run/responses.jsonl")[:-2])
    assert "16 of its 18 rows" in selfinstruct.report("run").manifest["problems"][0]


@pytest.mark.parametrize("name", ["manifest.json", "responses.jsonl", "items.jsonl", "demos.jsonl", "prompts.jsonl"])
def test_any_damaged_key_is_named_or_harmless_and_unknown_ones_are_ignored(experiment, name):
    path = selfinstruct.run(experiment, limit=2).path / name
    first, *rest = [json.loads(path.read_text())] if name == "manifest.json" else read_rows(path)
    refused = 0
    for key in first:
        for damaged in ({**first, key: [[1]]}, {k: value for k, value in first.items() if k != key}):
            write_jsonl(path, [damaged, *rest])
            try:
                selfinstruct.report("trial").render()
            except InputError as error:
                refused += 1
                assert "results/trial/" in str(error)
                assert "--overwrite" in str(error)
    write_jsonl(path, [first | {"from_the_future": [1]}, *rest])
    assert refused > len(first)
    assert selfinstruct.report("trial").complete


def test_a_long_document_is_stored_once(experiment, server):
    documents = [row | {"premise": f"Document {n} " + "goes on. " * 300} for n, row in enumerate(pairs(4, "test"))]
    write_csv("test.csv", documents)
    run = selfinstruct.run(experiment | {"seeds": [0, 1, 2]})
    stored = "".join(path.read_text() for path in run.path.glob("*.jsonl"))
    assert stored.count("Document 0 goes on") == 2  # as the item's text, and as the name of its cluster
    again = selfinstruct.report("trial")
    assert sorted(str(again.prompt(row).messages) for row in range(24)) == sorted(
        str(body["messages"]) for body in server.requests
    )


def test_the_folder_s_experiment_runs_again_as_it_stands(experiment, server, monkeypatch):
    Path("study").mkdir()
    Path("study/mine.jinja").write_text("{% block cue %}Out:{% endblock %}")
    shutil.move("pool.csv", "study")
    experiment["target"] |= {"format": "plain"}
    experiment |= {"task": {"template": "mine.jinja"}, "conditions": {"no": {}, "1": {"rationale": "dataset"}}}
    overrides = ["data.test=test.csv", "seeds=[3,4]", "target.extra_body={a: 1, b: '2', c: no}"]
    first = selfinstruct.run(saved(experiment, "study/e.yaml"), set=overrides, limit=5)
    path = first.path.resolve() / "experiment.yaml"
    monkeypatch.chdir("cache")
    assert selfinstruct.run(path, out="again").responses.equals(first.responses)
    assert selfinstruct.run(path, out=path.parent).complete
    assert len(server.requests) == 20


@pytest.fixture
def with_files(experiment):
    """A run whose experiment names a sheet, a template and two prompt files of one name. Only its data is left."""
    for folder in ("study/old", "study/new"):
        Path(folder).mkdir(parents=True)
        Path(folder, "p.txt").write_text(f"{folder}: {{hypothesis}}")
    Path("study/mine.jinja").write_text("{{ premise }} | {{ hypothesis }}")
    write_csv("typed.csv", [row | {"rationale": "I wrote this."} for row in pairs(30, "pool")], "utf-16")
    shutil.move("pool.csv", "study")
    shutil.move("test.csv", "study")
    experiment["conditions"] = {"own": {"prompt": ["old/p.txt", "new/p.txt"]}, "mine": {"template": "mine.jinja"}}
    typed = {"conditions.mine.rationale": {"file": "typed.csv"}}
    run = selfinstruct.run(saved(experiment, "study/e.yaml"), set=typed, out="study/results/run")
    for name in ("study/old/p.txt", "study/new/p.txt", "study/mine.jinja", "typed.csv", "study/e.yaml"):
        Path(name).unlink()
    return run


@pytest.mark.parametrize("data", ["far/away/run", "far/away", "."])
def test_a_folder_that_was_moved_runs_again_given_its_data(with_files, server, data):
    Path("far/away").mkdir(parents=True)
    shutil.move(with_files.path, "far/away")
    with pytest.raises(InputError, match=r"pool\.csv"):
        selfinstruct.run("far/away/run/experiment.yaml")
    for name in ("pool.csv", "test.csv"):
        shutil.move(f"study/{name}", data)
    server.requests.clear()
    for out in ("far/away/run", "again"):
        assert selfinstruct.run("far/away/run/experiment.yaml", out=out).responses.equals(with_files.responses)
    shutil.rmtree("far/away/run/experiment-files")
    assert selfinstruct.run("again/experiment.yaml", out="third").responses.equals(with_files.responses)
    assert server.requests == []


def test_a_moved_folder_does_not_take_its_own_rows_for_the_data(experiment):
    Path("demos.jsonl").write_text("".join(json.dumps(row) + "\n" for row in pairs(30, "pool")))
    first = selfinstruct.run(experiment, set={"data.demos": "demos.jsonl"})
    shutil.move(first.path, "moved")
    assert selfinstruct.run("moved/experiment.yaml", out="moved").responses.equals(first.responses)


def test_the_folder_s_experiment_takes_its_own_copies_unless_a_file_is_typed(with_files):
    Path("study/old/p.txt").write_text("Edited: {premise}")
    path = with_files.path / "experiment.yaml"
    assert selfinstruct.run(path, out="again").responses.equals(with_files.responses)
    typed = selfinstruct.run(path, out="typed", set={"conditions.own.prompt": "study/old/p.txt"})
    assert typed.prompt(0).text.startswith("Edited")


def test_a_sheet_that_is_still_blank_is_not_copied(experiment):
    experiment["conditions"]["mine"] = {"rationale": {"file": "mine.csv"}, "optional": True}
    selfinstruct.rationales(experiment, sheet="mine.csv")
    selfinstruct.run(experiment, out="run")
    write_csv("mine.csv", pairs(30, "pool"))
    assert "mine" in set(selfinstruct.run("run/experiment.yaml", out="run").summary.condition)


def test_a_run_of_absurd_size_is_refused_before_anything_is_built(experiment):
    write_csv("test.csv", pairs(9824, "test"))
    with pytest.raises(InputError, match="98,240,000 requests, and the limit is 5,000,000"):
        selfinstruct.plan(experiment | {"seeds": range(100), "conditions": {"a": {"samples": 100}}})
