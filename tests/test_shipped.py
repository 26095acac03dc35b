"""The shipped experiments, on real data, a real small model and a real server."""

import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import selfinstruct
from selfinstruct import InputError
from tests.server import is_helper
from tests.support import ROOT, SMALL_MODEL, pinned, shared, wait_until

SMALL = f"transformers:{SMALL_MODEL}"
BRIEF = {"generation.max_tokens": 6, "helper.generation.max_tokens": 8, "helper_checks": False, "seeds": [0]}


@pytest.mark.parametrize(
    ("name", "conditions"), [("table1", 6), ("table2", 2), ("table3", 4), ("table5", 4), ("controls", 7), ("gsm8k", 5)]
)
def test_on_a_local_model(name, conditions, without_plots):
    run = selfinstruct.run(name, target=SMALL, helper=SMALL, limit=2, data_dir=shared("data"), set=BRIEF)
    assert run.complete
    assert len(run.responses) == 2 * conditions == 2 * run.responses.prefix.nunique()
    assert (run.responses.completion_tokens > 0).all()
    assert run.summary.published.notna().any() == name.startswith("table")
    assert ("person-detailed needs your rationales" in run.render()) == (name == "table1")


def test_bbh_on_a_local_model(without_plots):
    run = selfinstruct.run("bbh", target=SMALL, helper=SMALL, limit=2, data_dir=shared("data"), set=BRIEF)
    assert run.complete
    assert (run.summary.n == 2).all()
    assert (run.responses.completion_tokens > 0).all()


def test_sources_shows_seven_prompts_for_each_item(server, without_plots):
    pool = selfinstruct.data("gsm8k:train", task="math", data_dir=shared("data")).examples
    gold = dict(zip(pool.question, pool.label, strict=True))

    def solve(body):
        label = next((label for question, label in gold.items() if question in body["messages"][-1]["content"]), 0)
        return f"Work it out {'backwards' if is_helper(body) else 'in steps'}. The answer is {label}."

    server.answer = solve
    run = selfinstruct.run("sources", target=server.model(), helper=server.model(), limit=2, data_dir=shared("data"))
    assert run.complete
    assert len(run.responses) == 14
    assert run.responses.prefix.nunique() == 7


@pytest.mark.parametrize(("name", "flag"), [("table1", "--helper openai:MODEL"), ("table4", "--target openai:MODEL")])
def test_a_retired_model_must_be_named(name, flag):
    with pytest.raises(InputError, match=flag):
        selfinstruct.run(name, data_dir=shared("data"))


def test_the_first_look_sample_is_balanced_and_disjoint():
    pool, test = (
        selfinstruct.data(ROOT / "experiments" / "first-look" / f"{n}.csv").examples for n in ("pool", "test")
    )
    assert (set(Counter(pool.label).values()), set(Counter(test.label).values())) == ({4}, {32})
    assert not set(pool.premise) & set(test.premise)


def test_the_word_problems_get_a_verdict_if_rationales_help(server, without_plots):
    folder = ROOT / "experiments" / "word-problems"
    pool, test = (selfinstruct.data(folder / f"{name}.csv", task="math").examples for name in ("pool", "test"))
    assert not set(pool.question) & set(test.question)
    gold = dict(zip(test.question, test.label, strict=True))

    def solve(body):
        if is_helper(body):
            return "Work it out in steps."
        label = next(label for question, label in gold.items() if question in body["messages"][-1]["content"])
        return f"The answer is {label if 'in steps' in str(body) else 0}."

    server.answer = solve
    run = selfinstruct.run("word-problems", target=server.model(), helper=server.model())
    assert list(run.best.recommended) == ["helper"]


@pytest.fixture
def real_server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    serve = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*serve, "--dtype", "float32"]) as process:
        try:
            wait_until(listening)
            yield {
                "backend": "openai",
                "model": f"{SMALL_MODEL}@{pinned(SMALL_MODEL)}",
                "base_url": f"http://127.0.0.1:{port}/v1",
                "concurrency": 1,
            }
        finally:
            process.kill()


def test_a_real_server_gives_the_local_model_s_text(real_server, without_plots):
    options = {"helper": real_server, "limit": 2, "data_dir": shared("data"), "set": BRIEF}
    for name, format in (("table4", "chat"), ("table2", "plain")):
        local = {"backend": "transformers", "model": SMALL_MODEL, "format": format}
        run = selfinstruct.run(name, target=[real_server | {"format": format, "prompt_cache": True}, local], **options)
        remote, here = (list(rows.response.str.strip()) for _, rows in run.responses.groupby("target"))
        assert run.complete
        assert remote == here
        assert all(remote)


def test_a_wheel_holds_the_experiments_prompts_and_page(server):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", ".", ROOT], check=True)
    (wheel,) = Path().glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel], check=True)
    script = f"""
import sys; sys.path.insert(0, "site")
import selfinstruct
assert "site/selfinstruct" in selfinstruct.__file__
assert selfinstruct.run("first-look", target={server.model()}, helper={server.model()}, limit=3).complete
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "Every item" in Path("results/first-look/report.html").read_text()
