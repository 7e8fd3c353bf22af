"""Outputs that are tied to inputs, and so stay on the device."""

import numpy as np
import pytest
from harness.models import Op, quantized, real, tensor_type
from helpers import build_named_model

import tflare


def build_running_sum(width=3):
    """Adds x to y. out0 is the sum, and out1 its negation."""
    total = Op("ADD", real(width), real(width))
    return [total, Op("NEG", total)]


def test_state_accumulates_and_resets(each_driver, each_precision):
    content = build_named_model(*build_running_sum())
    model = tflare.load(content, tied_state={"out0": "y"}, backend=each_driver, precision=each_precision)
    step = np.array([1, 2, 3], "float32")
    for count in (1, 2, 3):
        assert model(step).tolist() == (-count * step).tolist()
    model.reset()
    assert model(step).tolist() == (-step).tolist()


def test_ties_do_not_share_cached_plans(tmp_path, monkeypatch):
    monkeypatch.delenv("TFLARE_CACHE_MB")
    content = build_named_model(*build_running_sum())
    ones = np.ones(3, "float32")
    for output, expected in (("out0", -2), ("out1", 0)):
        model = tflare.load(content, tied_state={output: "y"}, backend="vulkan", cache_dir=str(tmp_path))
        model(ones)
        assert model(ones).tolist() == [expected] * 3


def test_quantized_state_starts_at_its_zero_point():
    total = Op("ADD", *(quantized(3, scale=1.0, zero=5) for _ in range(2)), out=tensor_type("int8", 1.0, 5))
    content = build_named_model(total, Op("DEQUANTIZE", total, out=tensor_type("float32")))
    model = tflare.load(content, tied_state={"out0": "y"}, backend="emulator")
    assert [model(np.full(3, 7, "int8"))[0] for _ in range(2)] == [2, 4]


@pytest.mark.parametrize(
    ("ties", "message"),
    [
        ({"out0": "hidden"}, "no input 'hidden'"),
        ({"next": "hidden"}, "no signature has the input 'hidden' or the output 'next'"),
        ({"out0": "y", "out1": "y"}, "input 'y' is tied twice"),
        ({"out2": "y"}, "output 'out2' is int32"),
        ({"out3": "y"}, r"has the shape \[6\]; expected \[3\]"),
    ],
)
def test_invalid_tie_is_rejected(ties, message):
    total, negated = build_running_sum()
    content = build_named_model(
        total, negated, Op("CAST", total, out=tensor_type("int32")), Op("CONCATENATION", total, total)
    )
    with pytest.raises(ValueError, match=message):
        tflare.load(content, tied_state=ties, backend="emulator")(np.ones(3, "float32"))
