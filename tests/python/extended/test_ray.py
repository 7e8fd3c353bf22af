"""The Ray example, on a cluster of one machine that declares two GPUs."""

import runpy
import sys

import pyarrow.parquet
import ray
from harness.models import Op, real
from helpers import BUILD, ROOT, build_named_model
from PIL import Image


def test_each_image_gets_its_own_class(each_backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "colours.tflite").write_bytes(build_named_model(Op("MEAN", real(1, 8, 8, 3), [1, 2])))
    (tmp_path / "images").mkdir()
    for i in range(23):
        Image.new("RGB", (20 + i, 30), tuple(200 + i if c == i % 3 else 0 for c in range(3))).save(f"images/{i}.png")

    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Without this file Ray asks cloud providers' metadata services where it runs, even with its statistics off.
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    monkeypatch.setattr(ray, "init", lambda: None)
    flags = f"--backend {each_backend} --batch-size 4 --mean 0 --std 1".split()
    monkeypatch.setattr(sys, "argv", ["", "colours.tflite", f"{tmp_path}/images", f"{tmp_path}/results", *flags])
    try:
        runpy.run_path(str(ROOT / "examples/ray_classify.py"), run_name="__main__")
    finally:
        ray.shutdown()

    rows = pyarrow.parquet.read_table("results").to_pylist()
    actual = sorted((round(row["score"]) - 200, row["label"], row["path"].rpartition("/")[2]) for row in rows)
    assert actual == [(i, i % 3, f"{i}.png") for i in range(23)]
