"""Every op against the oracle, on every back end."""

import pathlib
import re

import numpy as np
from harness.cases import CASES, FAMILIES, REGRESSION_CASES, SPECIAL_CASES
from harness.cases.contractions import make_weights, make_window_options
from harness.compare import check_cases, create_gpu_interpreter, invoke
from harness.models import RELU, RELU6, Op, real, serialize_ops
from harness.special_values import CpuConsensus, SpecialValues, is_applicable


def pytest_generate_tests(metafunc):
    if "cases" in metafunc.fixturenames:
        groups = FAMILIES if metafunc.config.getoption("full") else {"sample": CASES}
        metafunc.parametrize("cases", groups.values(), ids=groups)


def test_ops(cases, each_backend, each_precision, sample):
    check_cases(sample(cases, each_backend, each_precision), each_backend, each_precision)


def test_regressions(each_backend, each_precision, sample):
    check_cases(sample(REGRESSION_CASES, each_backend, each_precision), each_backend, each_precision)


def test_ops_on_special_values(cases, each_backend, sample):
    check_cases(sample(list(filter(is_applicable, cases)), each_backend, "fp32"), each_backend, oracle=SpecialValues())


def test_special_value_grids(each_backend, sample):
    check_cases(sample(SPECIAL_CASES, each_backend, "fp32"), each_backend, oracle=CpuConsensus())


def test_a_nan_frame_stays_nan(each_backend, each_precision):
    x = Op(
        "CONV_2D",
        real(2, 8, 8, 3),
        make_weights(8, 3, 3, 3),
        make_weights(8),
        **make_window_options((2, 2), activation=RELU6),
    )
    x = Op(
        "DEPTHWISE_CONV_2D",
        x,
        make_weights(1, 3, 3, 8),
        make_weights(8),
        depth_multiplier=1,
        **make_window_options(activation=RELU),
    )
    x = Op("MAX_POOL_2D", Op("RELU", x), filter_height=2, filter_width=2, **make_window_options((2, 2)))
    x = Op("REDUCE_MAX", Op("HARD_SWISH", x), [1, 2])
    frames = np.ones((2, 8, 8, 3), "float32")
    frames[1] = np.nan
    (scores,) = invoke(
        create_gpu_interpreter(serialize_ops(Op("SOFTMAX", x, beta=1.0)), each_backend, each_precision), [frames]
    )
    assert np.isfinite(scores[0]).all()
    assert np.isnan(scores[1]).all()


def test_every_documented_op_has_a_case():
    page = (pathlib.Path(__file__).parents[2] / "docs/ops.md").read_text()
    supported = page[page.index("## Supported ops") : page.index("## Unsupported builtins")]
    documented = {
        name for cell in re.findall(r"^\| (`.*?) \|", supported, re.M) for name in re.findall("`(.*?)`", cell)
    }
    assert len([name for name in documented if name.isupper()]) >= 145
    assert documented == {op.name for case in CASES for op in case.list_ops()}, (
        "each op needs a case; to regenerate docs/ops.md, run "
        "TFLARE_WRITE_DOCS=1 build/tflare_tests --gtest_filter='OpTable*'"
    )
