"""`tflare.load` on the CUDA tensors of PyTorch and CuPy. Each needs a GPU and its library."""

import types

import numpy as np
import pytest
from harness.cases.control import build_counted_loop
from harness.models import Op, integer, real, tensor_type
from helpers import GPU_BACKENDS, build_accumulator, build_affine, build_named_model, make_ramp

import tflare

assert_equal = np.testing.assert_array_equal


@pytest.fixture(params=["torch", "cupy"])
def gpu(request):
    if "cuda" not in GPU_BACKENDS:
        pytest.skip("there is no CUDA device")
    library = pytest.importorskip(request.param)
    if request.param == "cupy":
        return types.SimpleNamespace(
            upload=library.asarray,
            download=library.asnumpy,
            stream=library.cuda.Stream,
            free=library.get_default_memory_pool().free_all_blocks,
        )
    return types.SimpleNamespace(
        upload=lambda x: library.tensor(x, device="cuda"),
        download=lambda x: x.cpu().numpy(),
        stream=lambda: library.cuda.stream(library.cuda.Stream()),
        free=library.cuda.empty_cache,
    )


def test_results_are_new_tensors_of_the_same_kind(gpu):
    x, y = real(1, 3), integer(1, 3)
    function = tflare.load(
        build_named_model(Op("NEG", x), Op("LESS", y, 2, out=tensor_type("bool")), dynamic_batch=True), backend="cuda"
    )
    inputs = [(make_ramp(n, 3) + i, make_ramp(n, 3).astype("int32") - i) for i, n in enumerate((2, 2, 5, 0, 1))]
    results = [function(gpu.upload(a), gpu.upload(b)) for a, b in inputs]
    for (a, b), (negated, less) in zip(inputs, results, strict=True):
        assert negated.device == gpu.upload(a).device
        assert_equal(gpu.download(negated), -a, strict=True)
        assert_equal(gpu.download(less), b < 2, strict=True)
    assert_equal(function(*inputs[0])[0], -inputs[0][0])


def test_views_and_pending_stream_work(gpu):
    function = tflare.load(build_named_model(build_affine(1)), backend="cuda", resizable=True)
    base = gpu.upload(make_ramp(3, 5))
    for view in (base.T, base[1:], base[:, ::2], base[1, 1]):
        assert_equal(gpu.download(function(view)), gpu.download(view) * 2 + 1)
    large = gpu.upload(np.zeros(1 << 24, "float32"))
    function(large)
    with gpu.stream():
        for _ in range(200):
            large += 1
        assert (gpu.download(function(large)) == 401).all()


def test_recurring_addresses(gpu):
    """Kernels access recurring addresses in place, unless the size is not a multiple of the vector size."""
    function = tflare.load(build_named_model(build_affine(8), build_affine(3)), backend="cuda")
    for i in range(200):
        a, b = make_ramp(8) + i, make_ramp(3) - i
        first, second = function(gpu.upload(a), gpu.upload(b))
        assert_equal(gpu.download(first), a * 2 + 1)
        assert_equal(gpu.download(second), b * 2 + 1)
        if i % 70 == 69:
            del first, second
            gpu.free()


def test_state_and_loops(gpu):
    total = tflare.load(build_named_model(*build_accumulator()), backend="cuda")
    assert [total(x)[1].item() for x in (gpu.upload(make_ramp(2)), make_ramp(2), gpu.upload(make_ramp(2)))] == [1, 2, 3]
    doubled = tflare.load(
        build_named_model(build_counted_loop(integer(), [real(2)], lambda _, x: [Op("MUL", x, 2.0)])[2]), backend="cuda"
    )
    assert_equal(gpu.download(doubled(gpu.upload(np.int32(5)), gpu.upload(make_ramp(2)))), [0, 32])


def test_misuse(gpu):
    content, x = build_named_model(Op("ADD", real(3), real(3))), gpu.upload(make_ramp(3))
    for backend, other, cause in (
        ("cuda", make_ramp(3), "all must be CUDA tensors"),
        ("cuda", gpu.upload(np.zeros(3, "int32")), "takes float32, not int32"),
        ("cuda", gpu.upload(make_ramp(4)), "takes the shape"),
        ("emulator", x, "need the cuda back end"),
    ):
        with pytest.raises(ValueError, match=cause):
            tflare.load(content, backend=backend)(x, other)
