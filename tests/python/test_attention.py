"""The fused attention kernel matches each exporter's pattern, and no merely similar pattern."""

import pytest
from harness.cases import FAMILIES
from harness.cases.attention import FUSIBLE
from harness.compare import check_cases
from helpers import BUILD, build_named_model, run_checked

# On a device this small, fused attention is cheaper than chains at sizes that the emulator runs quickly.
TARGET = "sm_87"


@pytest.mark.parametrize("name", FUSIBLE)
def test_attention_is_one_kernel(name, each_precision, tmp_path):
    (tmp_path / "m.tflite").write_bytes(build_named_model(FUSIBLE[name]))
    flags = ["--backend", "emulator", "--target", TARGET, "--precision", each_precision]
    kernels = run_checked(BUILD / "tflare", "inspect", tmp_path / "m.tflite", *flags).stdout.splitlines()
    assert [kernel.count("BATCH_MATMUL") for kernel in kernels if "attention of" in kernel] == [2], kernels


def test_results(each_precision):
    check_cases(FAMILIES["attention"], f"emulator:{TARGET}", each_precision)
