import functools
import hashlib
import os
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import datasets
import pytest

import selfinstruct
from selfinstruct import InputError
from selfinstruct.corpus.known import KNOWN_SETS, KnownSet
from selfinstruct.experiment.task import TaskSpec
from tests.hub import Hub
from tests.support import cli, pairs, write_csv


@pytest.fixture
def publisher(monkeypatch):
    """e-SNLI's place is taken by two small files on loopback."""
    Path("site").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory="site"))
    files = {}
    for part in ("one", "two"):
        content = Path(write_csv(f"site/{part}.csv", pairs(3, part))).read_bytes()
        files[f"{part}.csv"] = hashlib.sha256(content).hexdigest()
    known = KnownSet(TaskSpec(kind="nli"), "", f"http://127.0.0.1:{server.server_port}", {"train": files})
    monkeypatch.setitem(KNOWN_SETS, "esnli", known)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def test_a_set_is_downloaded_once_with_a_progress_bar(publisher, capsys):
    first = selfinstruct.data("esnli:train").records
    assert "two.csv: 100%" in capsys.readouterr().err
    stop(publisher)
    assert selfinstruct.data("esnli:train").records == first == pairs(3, "one") + pairs(3, "two")


def test_a_changed_download_is_refused_and_not_kept(publisher):
    Path("site/one.csv").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="SHA-256"):
        selfinstruct.data("esnli:train")
    assert list(Path("cache/data/esnli").iterdir()) == []


def test_without_a_network_it_says_where_to_put_the_files(publisher):
    stop(publisher)
    with pytest.raises(InputError, match=r"DIR/esnli/train\.csv.*--data-dir"):
        selfinstruct.data("esnli:train")
    Path("mine/esnli").mkdir(parents=True)
    write_csv("mine/esnli/train.csv", pairs(2, "mine"))
    assert selfinstruct.data("esnli:train", data_dir="mine").records == pairs(2, "mine")


@pytest.mark.parametrize(
    ("source", "message"), [("esnil:test", "'esnli'"), ("snli:tset", "'test'"), ("hf:x/y", "SPLIT")]
)
def test_a_mistyped_set(source, message):
    with pytest.raises(InputError, match=message):
        selfinstruct.data(source)


def test_a_hub_set_comes_through_datasets_with_its_class_names_and_then_needs_no_network():
    rows = datasets.Dataset.from_dict({"premise": ["a b", "c d"], "hypothesis": ["e f", "g h"], "label": [2, -1]})
    rows.cast_column("label", datasets.ClassLabel(names=["entailment", "neutral", "contradiction"])).to_parquet(
        "t.parquet"
    )
    with Hub("stanfordnlp/snli", {"data/test.parquet": Path("t.parquet").read_bytes()}) as hub:
        environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(Path("hf").resolve())}
        online = cli("data", "snli:test", "--jsonl", env=environment)
    assert online.stdout == '{"premise": "a b", "hypothesis": "e f", "label": "contradiction", "rationale": null}\n', (
        online.stderr
    )
    assert any(f"/revision/{KNOWN_SETS['snli'].revision}" in path for path, _ in hub.calls)
    assert not any("/main" in path for path, _ in hub.calls)
    assert cli("data", "hf:stanfordnlp/snli:test", "--jsonl", env=environment).stdout == online.stdout
    offline = cli("data", "snli:train", env=environment)
    assert offline.returncode == 2
    assert "DIR/snli/train.csv" in offline.stderr


def test_every_known_set_is_pinned_to_a_commit():
    places = {name: f"/{known.revision}" if known.hub else known.url for name, known in KNOWN_SETS.items()}
    assert [name for name, place in places.items() if not re.search("/[0-9a-f]{7,40}(?:/|$)", place)] == []
