"""Each suite and corpus model under a real host, with the delegate and without."""

import re

import numpy as np
import pytest
import test_corpus
from harness.models import PLAIN, XNNPACK
from helpers import BUILD, DATA, import_host, requires_test_data, resize_and_invoke

import tflare
from bench.models.cases import load_case_arrays
from bench.models.catalog import SUITE_MODELS
from bench.models.inflate import prepare_models

pytestmark = requires_test_data
# A host does not expose its loop bodies to delegates, so they stay on the CPU.
MODEL_WITH_LOOPS = "captcha_ocr_bilstm_dynamic_range"


@pytest.fixture(autouse=True)
def use_shared_cache(monkeypatch):
    """Drivers compile slowly, and each host should produce the same graphs."""
    monkeypatch.delenv("TFLARE_CACHE_MB")
    monkeypatch.setenv("TFLARE_CACHE_DIR", str(BUILD / "host-cache"))


def create_host_interpreter(content, kernels=XNNPACK, **options):
    resolver = import_host().OpResolverType[kernels]
    interpreter = import_host().Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def create_oracle(content, kernels):
    """Falls back to the PLAIN kernels if `kernels` lacks an op."""
    try:
        return create_host_interpreter(content, kernels)
    except ValueError:
        return create_host_interpreter(content, PLAIN)


def create_delegated_interpreter(content, backend):
    return create_host_interpreter(
        content, experimental_delegates=[tflare.load_delegate(backend=backend, verbose=True)]
    )


def skip_unless_host_runs(content):
    try:
        create_host_interpreter(content)
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"the host cannot run it: {error}")


def assert_fully_delegated(log):
    counts = re.findall(r"delegated (\d+) of (\d+) nodes in (\d+) partition", log)
    assert counts and "stays on the CPU" not in log, log
    assert all(claimed == total and partition_count == "1" for claimed, total, partition_count in counts), log


@pytest.mark.parametrize("name", [name for name in test_corpus.MODELS if name != MODEL_WITH_LOOPS])
def test_corpus_model(name, each_backend, monkeypatch, capfd):
    """Uses the same tolerances as tflare's own Interpreter."""
    skip_unless_host_runs(test_corpus.read_model(name))
    monkeypatch.setattr(test_corpus, "create_gpu_interpreter", create_delegated_interpreter)
    monkeypatch.setattr(test_corpus, "create_cpu_interpreter", create_oracle)
    test_corpus.test_model_matches_the_cpu(name, each_backend)
    assert_fully_delegated(capfd.readouterr().err)


def test_corpus_model_with_loops(each_backend, capfd):
    """The CPU rounds this model's activations to 8 bits, and tflare does not, so the exact test uses float weights."""
    content = test_corpus.read_model(MODEL_WITH_LOOPS)
    float_content = test_corpus.dequantize_weights(content)
    x = test_corpus.make_input(create_host_interpreter(content).get_input_details()[0], np.random.default_rng(0))
    (expected,) = resize_and_invoke(create_host_interpreter(float_content), x)

    def measure_error(interpreter):
        return test_corpus.compute_relative_error(resize_and_invoke(interpreter, x)[0], expected)

    assert measure_error(create_delegated_interpreter(float_content, each_backend)) <= 1e-4
    assert measure_error(create_delegated_interpreter(content, each_backend)) <= measure_error(
        create_host_interpreter(content)
    )
    assert len(re.findall(r"delegated [1-9]\d+ of", capfd.readouterr().err)) == 2


@pytest.mark.parametrize("name", SUITE_MODELS)
def test_suite_model(name, each_backend, capfd, request):
    if "_batch" in name and not request.config.getoption("full"):
        pytest.skip("batches need --full")
    (model_path,) = prepare_models(BUILD / "suite", DATA, [name])
    content = model_path.read_bytes()
    skip_unless_host_runs(content)
    inputs = load_case_arrays(model_path, "in")
    results = (
        resize_and_invoke(create_delegated_interpreter(content, each_backend), *inputs),
        resize_and_invoke(create_host_interpreter(content), *inputs),
    )
    assert max(map(test_corpus.compute_relative_error, *results)) <= 1e-4
    assert_fully_delegated(capfd.readouterr().err)
