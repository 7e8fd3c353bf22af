"""Tests `tflare profile`, and the samples of `tflare tune` that the cost model is fitted to."""

import json
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from harness.models import Op, const, real
from helpers import BUILD, ROOT, build_named_model, run_checked, run_process, set_tensor_names

TFLARE = BUILD / "tflare"
NAME = "<img src=x onerror='f()'>&amp;.tflite"
MARKUP = '</table><script>f()</script>"&lt;'


@pytest.fixture(autouse=True)
def write_two_matmul_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = const(np.random.default_rng(0).normal(size=(32, 32)))
    content = build_named_model(Op("BATCH_MATMUL", Op("BATCH_MATMUL", real(8, 32), weights), weights))
    (tmp_path / NAME).write_bytes(set_tensor_names(content, MARKUP))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


# The emulator's target has a clock, and OpenGL ES has none.
@pytest.mark.parametrize("backend", ["emulator", "gles"])
def test_profile_shows_each_kernel(backend, tmp_path):
    flags = "--backend", backend, "--no-fusion", "--trace", "trace.json", "--html", "page.html"
    table = run_checked(TFLARE, "profile", NAME, *flags).stdout
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in events] == ["0 BATCH_MATMUL", "1 BATCH_MATMUL"]
    assert [event["args"]["flops"] for event in events] == [2 * 8 * 32 * 32] * 2
    assert events[1]["ts"] == events[0]["dur"]
    assert "2 kernels add up to" in table

    page = Page((tmp_path / "page.html").read_text())
    assert page.tags.count("section") == 2
    assert not {"img", "script"} & set(page.tags)
    assert NAME in page.texts and page.texts.count(MARKUP) == 4


def test_profile_and_inspect_show_the_tuned_plan(tmp_path, monkeypatch):
    monkeypatch.delenv("TFLARE_CACHE_MB")
    flags = "--backend", "vulkan", "--cache-dir", "cache"

    def list_schedules(*arguments):
        return re.findall(r"(?:chain of|gemm,) .*", run_checked(TFLARE, *arguments).stdout)

    untuned = list_schedules("inspect", NAME, *flags)
    run_checked(TFLARE, "tune", NAME, *flags, "--rounds", "5", "--samples", "samples.jsonl")
    tuned = list_schedules("inspect", NAME, *flags)
    rounds = {}
    for sample in map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines()):
        rounds.setdefault(sample["round"], []).append(sample["schedule"])
    assert [line.partition(":")[0] for line in untuned] == rounds[0]
    assert [line.partition(":")[0] for line in tuned] in rounds.values()

    run_checked(TFLARE, "compile", NAME, *flags, "-o", "m.tflare")
    assert list_schedules("profile", "m.tflare", "--no-cache") == tuned
    assert "as tuned" in run_checked(TFLARE, "profile", NAME, *flags).stdout


def test_profile_names_a_file_that_it_cannot_write():
    result = run_process(TFLARE, "profile", NAME, "--backend", "emulator", "--trace", "missing/trace.json")
    assert result.returncode == 1
    assert "cannot write missing/trace.json" in result.stderr


def test_the_fit_gives_a_weight_for_each_term_of_the_cost_model():
    run_checked(TFLARE, "tune", NAME, "--backend", "emulator", "--rounds", "4", "--samples", "samples.jsonl")
    fitted = run_checked(sys.executable, ROOT / "bench/fit_cost_model.py", "samples.jsonl").stdout
    with open("samples.jsonl", encoding="utf-8-sig") as samples:
        feature_names = list(json.loads(samples.readline())["terms"])
    assert re.findall(r"^\.(\w+) = [\d.e+-]+,$", fitted, re.M) == feature_names
