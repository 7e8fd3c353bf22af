"""The delegate under a real host. TFLARE_TEST_HOST names the host's module; `./dev hosts` tries each."""

import concurrent.futures
import ctypes
import re
import weakref

import flatbuffers
import numpy as np
import pytest
from harness.cases import FAMILIES, recurrent
from harness.models import TANH, VALID, ModelWriter, Op, quantized, real, tensor_type
from helpers import (
    BUILD,
    HOST,
    build_accumulator,
    build_affine,
    build_named_model,
    import_host,
    make_ramp,
    requires_no_gpu,
    resize_and_invoke,
    run_checked,
    run_python,
    set_shape_signature,
)

import tflare
from tflare import _native

CL_ONLY, GL_ONLY = 2, 4
MAX_PRECISION, MIN_LATENCY = 1, 2
assert_equal = np.testing.assert_array_equal


def create_interpreter(content, delegate=None):
    """Disables XNNPACK, so that every DELEGATE node is tflare's."""
    return import_host().Interpreter(
        model_content=content,
        experimental_delegates=[delegate] if delegate else None,
        experimental_op_resolver_type=import_host().OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )


def load_delegate_in_host(**options):
    """Loads the delegate through the host, as applications do."""
    return import_host().load_delegate(tflare.delegate_path(), {"backend": "emulator"} | options)


def count_partitions(interpreter):
    return [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE")


def add_unsupported_ops(x):
    """tflare has no float64."""
    return Op("CAST", Op("CAST", x, out=tensor_type("float64")), out=tensor_type("float32"))


# Has partitions of 1, 3 and 2 supported ops.
PARTITIONED_MODEL = build_named_model(
    Op(
        "ABS",
        Op(
            "NEG",
            add_unsupported_ops(Op("NEG", Op("ADD", Op("MUL", add_unsupported_ops(Op("ABS", real(2, 3))), 3.0), 1.0))),
        ),
    )
)
# If the tensor between the two matmuls is stored in fp16, the result loses its low bits.
IDENTITY = np.eye(8)
TWO_MATMUL_MODEL = build_named_model(
    Op("FULLY_CONNECTED", Op("FULLY_CONNECTED", real(1, 8), IDENTITY * 1.0001, None), IDENTITY * 1.0001, None)
)


def detect_precision(interpreter):
    result = resize_and_invoke(interpreter, np.ones((1, 8), "float32"))[0]
    np.testing.assert_allclose(result, 1.0002, rtol=1e-3)
    assert count_partitions(interpreter) == 1
    return "fp32" if abs(result - 1.0002).max() < 1e-6 else "fp16"


def test_library_exports_only_the_entry_points_and_needs_only_the_runtimes():
    exported = run_checked("nm", "--dynamic", "--defined-only", "--format=just-symbols", tflare.delegate_path()).stdout
    assert sorted(exported.split()) == [
        "TFL_TheStableDelegate",
        *(f"TfLiteGpuDelegate{name}" for name in ("OptionsV2Default", "PluginCApi", "V2Create", "V2Delete")),
        "tflite_plugin_create_delegate",
        "tflite_plugin_destroy_delegate",
    ]
    for binary in (tflare.delegate_path(), BUILD / "tflare", BUILD / "libtflare.so", _native.__file__):
        headers = run_checked("objdump", "-p", binary).stdout
        assert set(re.findall(r"NEEDED +(lib[^.]+)", headers)) <= {"libc", "libm", "libstdc++", "libgcc_s"}
        if binary != BUILD / "libtflare.so":
            assert not re.search(r"libstdc|GCC_\d\d", headers), "it must load beside an older GCC's libraries"


@pytest.mark.parametrize(("limit", "count", "nodes"), [(0, 1, 3), (1, 1, 3), (2, 2, 5), (9, 3, 6)])
def test_largest_partitions_are_claimed_around_unsupported_ops(limit, count, nodes, capfd):
    interpreter = create_interpreter(
        PARTITIONED_MODEL, load_delegate_in_host(max_delegated_partitions=limit, verbose=True)
    )
    for x in (make_ramp(2, 3) - 2, make_ramp(5, 3) - 7):
        assert_equal(resize_and_invoke(interpreter, x)[0], abs(x) * 3 + 1)
    assert count_partitions(interpreter) == count
    log = capfd.readouterr().err
    assert f"delegated {nodes} of 10 nodes" in log and "left on the CPU: op 1 CAST" in log


def test_dynamic_tensors_stay_with_the_host():
    where = Op("WHERE", Op("GREATER", build_affine(6), 0.0, out=tensor_type("bool")), out=tensor_type("int64"))
    interpreter = create_interpreter(
        build_named_model(Op("CAST", where, out=tensor_type("float32"))), load_delegate_in_host()
    )
    for x in (make_ramp(6) - 4, make_ramp(6) - 1, -make_ramp(9)):
        assert_equal(resize_and_invoke(interpreter, x)[0], np.argwhere(2 * x + 1 > 0))
    assert count_partitions(interpreter) == 1


def test_host_option_structs_match_the_file_options():
    """A host passes C structs, not the file's tables. Each set of options is tried once."""
    seen, failures, count = set(), [], 0
    for case in (case for cases in FAMILIES.values() for case in cases):
        kinds = {(op.name, *op.options) for op in case.list_ops() if op.options}
        if kinds <= seen or case.reference:
            continue
        writer = ModelWriter([case])
        inputs = [spec.generate_values(case.create_rng("inputs")) for spec in writer.case_io[0][0]]
        try:
            resize_and_invoke(create_interpreter(writer.serialize()), *inputs)
        except (RuntimeError, ValueError):
            continue  # This host lacks the op.
        seen |= kinds
        interpreter = create_interpreter(writer.serialize(), load_delegate_in_host(max_delegated_partitions=9))
        actual = resize_and_invoke(interpreter, *inputs)
        count += count_partitions(interpreter) > 0
        expected = resize_and_invoke(tflare.Interpreter(model_content=writer.serialize(), backend="emulator"), *inputs)
        for a, b in zip(actual, expected, strict=True):
            if a.shape != b.shape or not np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True):
                failures.append(case.name)
    assert not failures
    assert count > 60


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({}, "fp32"),
        ({"precision": "fp16"}, "fp16"),
        ({"is_precision_loss_allowed": True}, "fp16"),
        ({"is_precision_loss_allowed": 0, "inference_priority1": MIN_LATENCY}, "fp32"),
        ({"is_precision_loss_allowed": 1, "precision": "fp32"}, "fp32"),
        ({"inference_priority1": MIN_LATENCY, "inference_priority2": MAX_PRECISION, "inference_priority3": 3}, "fp16"),
        ({"inference_priority1": "TFLITE_GPU_INFERENCE_PRIORITY_MIN_MEMORY_USAGE"}, "fp16"),
        ({"inference_preference": 1, "device": 0, "fusion": False, "target": "sm_75"}, "fp32"),
    ],
)
def test_options_choose_the_precision(options, precision):
    assert detect_precision(create_interpreter(TWO_MATMUL_MODEL, load_delegate_in_host(**options))) == precision


@pytest.mark.parametrize(("flags", "backend"), [(CL_ONLY, "opencl"), (GL_ONLY, "gles")])
def test_flags_choose_the_backend(flags, backend, capfd):
    interpreter = create_interpreter(
        build_named_model(build_affine(3)), tflare.load_delegate(experimental_flags=flags, verbose=True)
    )
    assert_equal(resize_and_invoke(interpreter, make_ramp(3))[0], [1, 3, 5])
    assert f"to {backend} on" in capfd.readouterr().err


def test_quantized_inference_can_be_turned_off():
    content = build_named_model(Op("ADD", quantized(4), quantized(4)))
    assert [
        count_partitions(create_interpreter(content, load_delegate_in_host(experimental_flags=flags)))
        for flags in (0, 1)
    ] == [0, 1]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("precison", "fp16"),
        ("precision", "int8"),
        ("backend", "metal"),
        ("device", -1),
        ("is_precision_loss_allowed", "perhaps"),
        ("inference_preference", 3),
        ("inference_priority1", 0),
        ("inference_priority2", MAX_PRECISION),
        ("experimental_flags", CL_ONLY | GL_ONLY),
        ("max_delegated_partitions", "1.5"),
    ],
)
def test_bad_option_is_reported_by_name(key, value):
    for load in (load_delegate_in_host, tflare.load_delegate):
        with pytest.raises(ValueError, match=key.rstrip("2")):
            load(**{key: value})


def test_serialization_dir_keeps_the_plan(tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("TFLARE_CACHE_MB")
    options = {"backend": "vulkan", "serialization_dir": tmp_path, "model_token": "same", "verbose": True}
    for factor in (2.0, 2.0, 3.0):
        interpreter = create_interpreter(
            build_named_model(Op("MUL", real(3), factor)), load_delegate_in_host(**options)
        )
        assert_equal(resize_and_invoke(interpreter, make_ramp(3))[0], make_ramp(3) * factor)
    assert re.findall(r"(\w+) 1 kernels", capfd.readouterr().err) == ["compiled", "loaded", "compiled"]
    assert any("same" in str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))


def test_missing_device_is_an_error():
    with pytest.raises((RuntimeError, ValueError), match="no device 5"):
        create_interpreter(build_named_model(build_affine(3)), load_delegate_in_host(device=5))


def test_resize_to_a_known_shape_compiles_nothing(capfd):
    for resolver in ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        interpreter = import_host().Interpreter(
            model_content=PARTITIONED_MODEL,
            experimental_delegates=[load_delegate_in_host(verbose=True)],
            experimental_op_resolver_type=import_host().OpResolverType[resolver],
        )
        for batch in (4, 4, 4, 1, 4, 4, 1, 2):
            interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [batch, 3])
            assert_equal(resize_and_invoke(interpreter, make_ramp(batch, 3))[0], make_ramp(batch, 3) * 3 + 1)
        assert re.findall(r"compiled .* inputs \[(\d), 3", capfd.readouterr().err) == ["4", "1", "2"]


def test_graph_that_cannot_run_at_its_declared_size_is_fully_delegated(capfd):
    window = {"stride_w": 1, "stride_h": 1, "filter_width": 3, "filter_height": 3}
    root = Op("ABS", Op("MAX_POOL_2D", build_affine(1, 1, 1, 2), padding=VALID, **window))
    content = set_shape_signature(build_named_model(root), [-1, -1, -1, 2])
    interpreter = create_interpreter(content, load_delegate_in_host(verbose=True))
    with pytest.raises(RuntimeError, match="does not fit"):
        resize_and_invoke(interpreter, make_ramp(1, 1, 1, 2))
    for x in (make_ramp(1, 5, 4, 2), make_ramp(2, 3, 7, 2)):
        assert_equal(resize_and_invoke(interpreter, x)[0], resize_and_invoke(create_interpreter(content), x)[0])
    assert "delegated 4 of 4 nodes" in capfd.readouterr().err


def test_delegate_applied_after_a_resize():
    interpreter, late_delegate = create_interpreter(build_named_model(build_affine(1, 3))), load_delegate_in_host()
    resize_and_invoke(interpreter, make_ramp(5, 3))
    interpreter._interpreter.ModifyGraphWithDelegate(late_delegate._get_native_delegate_pointer())
    assert_equal(resize_and_invoke(interpreter, make_ramp(5, 3))[0], make_ramp(5, 3) * 2 + 1)
    assert count_partitions(interpreter) == 1
    del interpreter


def test_signatures(capfd):
    interpreter = create_interpreter(
        build_named_model(build_affine(1, 3), other=[Op("NEG", real(2))]), load_delegate_in_host(verbose=True)
    )
    for count in (2, 5):
        assert_equal(interpreter.get_signature_runner("other")(x=make_ramp(count))["out0"], -make_ramp(count))
        assert_equal(
            interpreter.get_signature_runner("main")(x=make_ramp(count, 3))["out0"], make_ramp(count, 3) * 2 + 1
        )
    assert re.findall(r"delegated (\d of \d)", capfd.readouterr().err) == ["2 of 2", "1 of 1"]


def test_variable_tensors_carry_over_and_are_reset():
    content = build_named_model(
        Op("RNN", real(recurrent.BATCH, recurrent.WIDTH), *recurrent.make_rnn_tensors(), fused_activation_function=TANH)
    )
    undelegated, interpreter = create_interpreter(content), create_interpreter(content, load_delegate_in_host())
    x = make_ramp(recurrent.BATCH, recurrent.WIDTH) / 10
    for _ in range(2):
        results = [[resize_and_invoke(each, x)[0] for _ in range(3)] for each in (undelegated, interpreter)]
        np.testing.assert_allclose(*results, atol=1e-5)
        assert not np.allclose(results[1][0], results[1][2])
        undelegated.reset_all_variables()
        interpreter.reset_all_variables()
    assert count_partitions(interpreter) == 1


def test_resource_variables_belong_to_each_interpreter():
    shared = load_delegate_in_host()
    first, second = (create_interpreter(build_named_model(*build_accumulator()), shared) for _ in range(2))
    assert [resize_and_invoke(each, make_ramp(2))[0][1] for each in (first, first, second, first)] == [1, 2, 1, 3]
    assert count_partitions(first) == 1


def test_resource_variables_are_shared_between_signatures():
    interpreter = create_interpreter(
        build_named_model(*build_accumulator(), other=build_accumulator()[1:]),
        load_delegate_in_host(max_delegated_partitions=9),
    )
    runners = [interpreter.get_signature_runner(key) for key in ("main", "other", "main")]
    assert [runner(x=make_ramp(2))["out0"][1] for runner in runners] == [1, 2, 3]


def test_41_interpreters_run_on_other_threads(each_backend):
    backend, _, target = each_backend.partition(":")
    interpreters = [
        create_interpreter(build_named_model(build_affine(3)), load_delegate_in_host(backend=backend, target=target))
        for _ in range(41)
    ]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: resize_and_invoke(interpreters[i], make_ramp(3) + i)[0][0], range(41)))
    assert results == [2 * i + 1 for i in range(41)]


APPLICATION = f"""
import os, numpy as np, tflare
from {HOST} import Interpreter
def run_model(delegate):
    interpreter = Interpreter(model_content={build_named_model(build_affine(3))!r}, experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([0, 1, 2]))
    interpreter.invoke()
    print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), flush=True)
"""


@requires_no_gpu
def test_without_a_gpu_nothing_is_delegated_and_the_reason_is_logged_once():
    result = run_python(APPLICATION + "for _ in range(3): run_model(tflare.load_delegate(verbose=True))")
    assert result.stdout == "[1. 3. 5.]\n" * 3
    assert re.findall("tflare: (.*): ", result.stderr) == ["models stay on the CPU"]


@requires_no_gpu
def test_a_driver_that_cannot_compile_leaves_the_model_on_the_cpu():
    failing_environment = {"POCL_EXTRA_BUILD_FLAGS": "-Dget_group_id=undefined+"}
    result = run_python(APPLICATION + "run_model(tflare.load_delegate(backend='opencl'))", env=failing_environment)
    assert result.stdout == "[1. 3. 5.]\n"
    assert "a model stays on the CPU: OpenCL could not compile" in result.stderr


def test_loaded_before_a_fork():
    source = """
delegate = tflare.load_delegate(backend="opencl", verbose=True)
if os.fork() != 0:
    assert os.wait()[1] == 0
run_model(delegate)
"""
    result = run_python(APPLICATION + source)
    assert (result.stdout, result.stderr.count("delegated 2 of 2")) == ("[1. 3. 5.]\n" * 2, 2)


def test_child_of_a_process_that_used_a_driver_stays_on_the_cpu(each_driver):
    source = f"""
run_model(tflare.load_delegate(backend="{each_driver}"))
if os.fork() == 0:
    run_model(tflare.load_delegate())
    run_model(tflare.load_delegate(backend="{each_driver}"))
    os._exit(0)
assert os.wait()[1] == 0
"""
    result = run_python(APPLICATION + source)
    assert result.stdout == "[1. 3. 5.]\n" * 3 and "forked" in result.stderr


class CClientDelegate:
    """A delegate that tests/c/client.c created."""

    library = ctypes.CDLL(str(BUILD / "libtflare_c_client.so"))

    def __init__(self, create, *arguments, destroy="delete_delegate"):
        function = self.library[create]
        function.restype = ctypes.c_void_p
        self.pointer = function(*arguments)
        assert self.pointer
        weakref.finalize(self, self.library[destroy], ctypes.c_void_p(self.pointer))

    def _get_native_delegate_pointer(self):
        return self.pointer


def test_v2_functions():
    assert CClientDelegate.library.has_stock_defaults()
    assert_equal(
        resize_and_invoke(
            create_interpreter(build_named_model(build_affine(3)), CClientDelegate("create_default")), make_ramp(3)
        )[0],
        [1, 3, 5],
    )
    for priority, precision in ((MAX_PRECISION, "fp32"), (MIN_LATENCY, "fp16")):
        assert (
            detect_precision(
                create_interpreter(TWO_MATMUL_MODEL, CClientDelegate("create_with_options", priority, GL_ONLY, 1))
            )
            == precision
        )
    assert (
        count_partitions(
            create_interpreter(PARTITIONED_MODEL, CClientDelegate("create_with_options", MAX_PRECISION, GL_ONLY, 2))
        )
        == 2
    )
    with pytest.raises((RuntimeError, ValueError), match="inference_priority1"):
        create_interpreter(TWO_MATMUL_MODEL, CClientDelegate("create_with_options", 0, GL_ONLY, 1))


def create_plugin_delegate(stable=0, allow_precision_loss=False, quantized=True, priority=0, limit=0):
    """Creates the delegate from a TFLiteSettings table that forces OpenGL."""
    builder = flatbuffers.Builder()
    builder.StartObject(9)
    builder.PrependBoolSlot(0, allow_precision_loss, False)
    builder.PrependBoolSlot(1, quantized, True)
    builder.PrependInt32Slot(2, 2, 0)
    builder.PrependInt32Slot(3, priority, 0)
    gpu = builder.EndObject()
    builder.StartObject(15)
    builder.PrependUOffsetTRelativeSlot(2, gpu, 0)
    builder.PrependInt32Slot(7, limit, 0)
    builder.Finish(builder.EndObject())
    return CClientDelegate("create_with_plugin", stable, bytes(builder.Output()), destroy="destroy_with_plugin")


def test_settings_plugin():
    assert detect_precision(create_interpreter(TWO_MATMUL_MODEL, create_plugin_delegate())) == "fp32"
    assert (
        detect_precision(
            create_interpreter(TWO_MATMUL_MODEL, create_plugin_delegate(stable=1, allow_precision_loss=True))
        )
        == "fp16"
    )
    assert (
        detect_precision(
            create_interpreter(
                TWO_MATMUL_MODEL, create_plugin_delegate(allow_precision_loss=True, priority=MAX_PRECISION)
            )
        )
        == "fp32"
    )
    assert count_partitions(create_interpreter(PARTITIONED_MODEL, create_plugin_delegate(limit=2))) == 2
    content = build_named_model(Op("ADD", quantized(4), quantized(4)))
    assert [
        count_partitions(create_interpreter(content, create_plugin_delegate(quantized=on))) for on in (False, True)
    ] == [0, 1]
