"""Tests recording into a results file, and the generation of the docs' figures from it."""

import datetime
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import BUILD, ROOT, run_checked, run_process

from bench.models.catalog import SUITE_MODELS
from bench.models.layer_stack import build_layer_stack
from bench.models.make_cases import make_case
from bench.paths import RESULTS_PATH
from bench.reports.docs import generate_files, generate_table
from bench.results import Record, merge_records, read_records
from bench.runs.recording import normalize_device_name

GENERATE_DOCS = sys.executable, "-m", "bench.reports.docs"


def make_record(device, configuration, model, benchmark="suite", date="2027-01-01", **metrics):
    return Record(benchmark, device, configuration, model, "1.0", date, metrics)


def make_peer_records(device, model, **stream_us_by_peer):
    return [make_record(device, peer, model, "peers", stream_us=us) for peer, us in stream_us_by_peer.items()]


@pytest.fixture
def docs_copy(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    return tmp_path


def test_docs_are_up_to_date():
    run_checked(*GENERATE_DOCS, "--check", cwd=ROOT)


def test_new_measurement_makes_docs_stale_until_regenerated(docs_copy):
    results_path = docs_copy / "results.json"
    records = [each for each in read_records(RESULTS_PATH) if each.key[::2] == ("suite", "cuda fp16")]
    shutil.copy(RESULTS_PATH, results_path)
    merge_records(results_path, [replace(each, metrics=each.metrics | {"stream_us": 1234.5}) for each in records])
    command = *GENERATE_DOCS, "--results", results_path, "--root", docs_copy

    check = run_process(*command, "--check", cwd=ROOT)
    assert check.returncode == 1
    assert all(f"{name} is stale" in check.stdout for name in ("README.md", "performance.md", "performance.svg"))
    assert "1234.5" not in (docs_copy / "docs/performance.md").read_text()
    run_checked(*command, cwd=ROOT)
    assert "1234.5" in (docs_copy / "docs/performance.md").read_text()
    run_checked(*command, "--check", cwd=ROOT)


def test_unterminated_block_is_rejected(docs_copy):
    page = docs_copy / "docs/performance.md"
    page.write_text(page.read_text().replace("<!-- end generated -->", "", 1))
    with pytest.raises(SystemExit, match="expected each of"):
        generate_files(read_records(RESULTS_PATH), docs_copy)


def test_merge_replaces_only_records_with_the_same_key(tmp_path):
    keys = ("A", "cuda fp16", "x"), ("A", "cuda fp16", "y"), ("A", "cuda fp32", "x"), ("B", "cuda fp16", "x")
    old_records = [make_record(*key, stream_us=1, host_us=2) for key in keys]
    new_record = make_record(*keys[0], stream_us=3)
    merge_records(tmp_path / "results.json", old_records)
    merge_records(tmp_path / "results.json", [new_record])
    assert read_records(tmp_path / "results.json") == [new_record, *old_records[1:]]


def test_ratio_needs_every_peer_on_the_same_device():
    records = [make_record("A", "cuda fp16", "unet", stream_us=10)]
    records += make_peer_records("B", "unet", cudnn=5, inductor=5, xla=5)
    records += make_peer_records("A", "unet", cudnn=40, inductor=30)
    assert "| unet | - | 10.0 | - | - | - |" in generate_table(records, "extra_models")
    records += make_peer_records("A", "unet", xla=50)
    assert "| unet | - | 10.0 | 30 | 3.00 | - |" in generate_table(records, "extra_models")


def test_table_shows_the_most_complete_then_most_recent_device():
    records = [make_record("A", "cuda fp16", model, stream_us=10) for model in SUITE_MODELS]
    newer = [replace(each, device="B", date="2027-02-02") for each in records]
    assert "Measured on A (driver 1.0, 2027-01-01)." in generate_table(records + newer[1:], "cuda_fp16")
    assert "Measured on B (driver 1.0, 2027-02-02)." in generate_table(records + newer, "cuda_fp16")


def test_opengl_and_cuda_names_of_a_device_are_equal():
    assert normalize_device_name("NVIDIA H200/PCIe/SSE2") == normalize_device_name("NVIDIA H200") == "NVIDIA H200"


def test_suite_records_only_models_with_correct_outputs(tmp_path):
    for name, output_scale in (("correct", 1), ("incorrect", 2)):
        model_path = tmp_path / f"{name}.tflite"
        model_path.write_bytes(build_layer_stack(1, 16))
        case = make_case(model_path, None)
        np.savez(model_path.with_suffix(".npz"), in0=case["in0"], out0=case["out0"] * output_scale)
    flags = ["--suite", tmp_path, "--tflare", BUILD / "tflare", "--backend", "emulator", "--seconds", "0"]
    flags += ["--record", tmp_path / "results.json", "--driver", "1.2"]
    start_date = datetime.date.today().isoformat()
    process = run_process(sys.executable, "-m", "bench.runs.suite", "correct", "incorrect", *flags, cwd=ROOT)

    assert process.returncode == 1
    assert "| incorrect | FAILED: relative error 5.0e-01 exceeds tolerance" in process.stdout
    (record,) = read_records(tmp_path / "results.json")
    assert (record.benchmark, record.configuration, record.model) == ("suite", "emulator fp16", "correct")
    assert record.device.startswith("emulator") and record.driver == "1.2" and record.date >= start_date
    assert f"| correct | {record.metrics['stream_us']:.1f} |" in process.stdout
