"""`tflare.Interpreter` and `tflare.load`."""

import concurrent.futures
import gc
import sys
import threading

import numpy as np
import pytest
from harness.models import Op, integer, quantized, real
from helpers import (
    build_accumulator,
    build_affine,
    build_named_model,
    import_host,
    make_ramp,
    requires_no_gpu,
    resize_and_invoke,
    run_python,
)

import tflare

assert_equal = np.testing.assert_array_equal


def create_interpreter(content):
    return tflare.Interpreter(model_content=content, backend="emulator")


def load_on_emulator(content, **options):
    return tflare.load(content, backend="emulator", **options)


def test_details_and_methods_are_those_of_litert():
    scaled = Op("DEQUANTIZE", quantized(2, 3, scale=[1, 2], zero=0).const, out=real(2, 3))
    content = build_named_model(
        Op("ADD", x := quantized(1, 3), x), Op("ADD", real(2, 3), scaled), dynamic_batch=True, b=[build_affine(2)]
    )
    arguments = {"model_content": content, "num_threads": 2, "experimental_disable_delegate_clustering": True}
    tflare_interpreter, litert_interpreter = (
        tflare.Interpreter(**arguments, backend="emulator"),
        import_host().Interpreter(**arguments),
    )
    assert {name for name in dir(litert_interpreter) if not name.startswith(("_", "experimental"))} <= set(
        dir(tflare_interpreter)
    )
    np.testing.assert_equal(tflare_interpreter.get_tensor_details(), litert_interpreter.get_tensor_details())
    for each in (tflare_interpreter, litert_interpreter):
        each.resize_tensor_input(0, [5, 3], strict=True)
        each.allocate_tensors()
    for method in ("get_input_details", "get_output_details", "get_signature_list", "num_subgraphs"):
        assert repr(getattr(tflare_interpreter, method)()) == repr(getattr(litert_interpreter, method)())
    np.testing.assert_equal(
        *(each.get_signature_runner("b").get_input_details() for each in (tflare_interpreter, litert_interpreter))
    )


def test_views_are_the_tensors_and_outlive_the_interpreter():
    interpreter = create_interpreter(build_named_model(build_affine(3)))
    interpreter.allocate_tensors()
    source, result = (
        interpreter.tensor(each()[0]["index"])()
        for each in (interpreter.get_input_details, interpreter.get_output_details)
    )
    source[:] = 1, 2, 3
    interpreter.invoke()
    copy = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    source[0] = 10
    interpreter.invoke()
    del interpreter, source
    gc.collect()
    assert (copy.tolist(), result.tolist()) == ([3, 5, 7], [21, 5, 7])


def test_resize():
    interpreter = create_interpreter(build_named_model(build_affine(1, 3), dynamic_batch=True))
    for shape in ((4, 3), (1, 3), (0, 3), (4, 3), (2,)):
        assert_equal(resize_and_invoke(interpreter, make_ramp(*shape))[0], make_ramp(*shape) * 2 + 1, strict=True)
    with pytest.raises(ValueError, match=r"takes the shape \[-1, 3\]"):
        interpreter.resize_tensor_input(0, [1, 4], strict=True)


def test_failed_resize_can_be_undone():
    interpreter = create_interpreter(build_named_model(Op("ADD", real(3), [1.0, 2, 3])))
    with pytest.raises(ValueError, match="ADD"):
        resize_and_invoke(interpreter, make_ramp(4))
    assert_equal(resize_and_invoke(interpreter, make_ramp(3))[0], [1, 3, 5])


def test_signatures_share_state_until_a_reset():
    interpreter = create_interpreter(build_named_model(*build_accumulator(), other=build_accumulator()[1:]))
    main, other = interpreter.get_signature_runner("main"), interpreter.get_signature_runner("other")
    assert [runner(x=make_ramp(2))["out0"][1] for runner in (main, other, main)] == [1, 2, 3]
    interpreter.reset()
    assert main(x=make_ramp(2))["out0"][1] == 1


@pytest.mark.parametrize(
    ("misuse", "error_type", "cause"),
    [
        (lambda _: tflare.Interpreter(), ValueError, "model_path or model_content"),
        (lambda _: tflare.Interpreter("missing.tflite"), ValueError, "missing.tflite: No such file"),
        (lambda _: tflare.Interpreter(f"{__file__}\0"), ValueError, "null character"),
        (lambda _: tflare.Interpreter(model_content="m.tflite"), TypeError, "bytes-like"),
        (lambda _: create_interpreter(b"GIF89a, not a model"), ValueError, "not a TensorFlow Lite model"),
        (lambda _: create_interpreter(build_named_model(build_affine(3))[:150]), ValueError, "truncated"),
        (
            lambda _: create_interpreter(build_named_model(Op("Mystery", real(3)))).allocate_tensors(),
            RuntimeError,
            "Mystery",
        ),
        (lambda _: tflare.load(build_named_model(build_affine(3)), backend="metal"), ValueError, "backend"),
        (lambda _: tflare.load(build_named_model(build_affine(3)), precison="fp16"), ValueError, "precison"),
        (lambda _: create_interpreter(build_named_model(build_affine(3))).invoke(), RuntimeError, "allocate_tensors"),
        (lambda interpreter: interpreter.set_tensor(0, make_ramp(4)), ValueError, r"\[3\], not \[4\]"),
        (lambda interpreter: interpreter.set_tensor(0, np.zeros(3)), ValueError, "float32, not float64"),
        (lambda interpreter: interpreter.set_tensor(1, make_ramp(3)), ValueError, "not an input"),
        (lambda interpreter: interpreter.get_tensor(2), ValueError, "cannot be read"),
        (lambda interpreter: interpreter.get_tensor(99), ValueError, "no tensor 99"),
        (lambda interpreter: interpreter.resize_tensor_input(0, [-1]), ValueError, "negative"),
        (
            lambda interpreter: resize_and_invoke(interpreter, np.broadcast_to(np.float32(0), [2**20] * 2)),
            RuntimeError,
            "limit",
        ),
        (lambda interpreter: interpreter.get_signature_runner("none"), ValueError, "signatures are"),
    ],
)
def test_misuse_names_its_cause(misuse, error_type, cause):
    interpreter = create_interpreter(build_named_model(build_affine(3)))
    interpreter.allocate_tensors()
    with pytest.raises(error_type, match=cause):
        misuse(interpreter)


def test_load_takes_inputs_in_order_or_by_name(tmp_path):
    x, y = real(1, 2), real(1, 2)
    (tmp_path / "modèle.tflite").write_bytes(build_named_model(Op("SUB", x, y), Op("MUL", x, y), dynamic_batch=True))
    function = load_on_emulator(tmp_path / "modèle.tflite")
    a, b = make_ramp(3, 2), make_ramp(2, 3).T + 1
    for results in (function(a, b), function(y=b, x=a), function(a, y=b.astype(">f4"))):
        assert isinstance(results, tuple)
        assert_equal(results, (a - b, a * b))
    for invalid_call in (lambda: function(a), lambda: function(a, x=b), lambda: function(a, make_ramp(3, 1))):
        with pytest.raises(ValueError, match="takes the"):
            invalid_call()


def test_python_scalars_convert_to_the_input_type_if_representable():
    assert load_on_emulator(build_named_model(build_affine(2)))([1, 0.5]).tolist() == [3, 2]
    negate = load_on_emulator(build_named_model(Op("NEG", integer())))
    assert negate(5) == -5
    for invalid_value in (2**31, 0.5, np.int64(5)):
        with pytest.raises(ValueError, match="takes int32"):
            negate(invalid_value)


def test_package_imports_numpy_only_for_the_names_that_need_it():
    source = "import sys, tflare; tflare.load_delegate(); print('numpy' in sys.modules); from tflare import *"
    assert run_python(source).stdout == "False\n"
    assert tflare.__version__[0].isdigit() and set(tflare.__all__) <= set(dir(tflare))


def test_load_returns_new_arrays_and_resizes_fixed_axes_if_resizable():
    function = load_on_emulator(build_named_model(build_affine(1)), resizable=True)
    assert [x.tolist() for x in (function(make_ramp(2)), function(-make_ramp(2)))] == [[1, 3], [1, -1]]
    with pytest.raises(ValueError, match="takes the shape"):
        load_on_emulator(build_named_model(build_affine(1)))(make_ramp(2))


def test_threads_share_a_function():
    function = load_on_emulator(build_named_model(build_affine(1)), resizable=True)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: function(make_ramp(i % 5 + 1) + i)[0], range(200))) == list(range(1, 401, 2))


def test_other_threads_run_during_a_call():
    """Preemption is disabled here, so the other thread runs only if the call releases the GIL."""
    interpreter = create_interpreter(build_named_model(build_affine(4096)))
    interpreter.allocate_tensors()
    start_event, thread_results = threading.Event(), []
    other = threading.Thread(target=lambda: thread_results.append(start_event.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        start_event.set()
        for _ in range(2000):
            if not thread_results:
                interpreter.invoke()
        assert thread_results
    finally:
        sys.setswitchinterval(interval)
        other.join()


@requires_no_gpu
def test_auto_warns_that_it_uses_the_cpu():
    with pytest.warns(UserWarning, match="no GPU"):
        assert not tflare.load(build_named_model(build_affine(3))).device.is_gpu
