"""Published models in every weight format run entirely in tflare, and match the CPU. Needs TFLARE_TEST_DATA."""

import itertools
import os
import pathlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from check import dequantize_weights
from harness.compare import create_cpu_interpreter, create_gpu_interpreter, invoke
from harness.models import PLAIN, REFERENCE, XNNPACK, pack_model
from PIL import Image

DATA = os.environ.get("TFLARE_TEST_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="TFLARE_TEST_DATA is not set")
MODELS = sorted(path.stem for path in pathlib.Path(DATA).glob("corpus/*.tflite")) if DATA else []

ATTENTION_MODEL = "mp_face_landmark_with_attention"
# Its pooling indices flip on ties.
TOLERANCE = {"mp_hair_segmentation": 1e-2}
STATEFUL_CALL_COUNT = 20
# Without --full: one model per weight format, on the emulator.
SAMPLE_MODELS = {
    "ambiq_nnse_lstm_int16x8",
    "coral_lstm_mnist_int8",
    "dtln_stage2_dynamic_range",
    "lyra_quantizer",
    "micro_wake_word_okay_nabu_int8",
    "mlperf_resnet8_fp32",
    "mlperf_vww_int8",
    "mp_face_blendshapes",
    "text_sentiment_word_embedding_fp32",
    "visqol_lattice",
}
OP = schema.BuiltinOperator
QUANTIZED_TYPES = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)


def read_model(name, directory="corpus"):
    return (pathlib.Path(DATA) / directory / f"{name}.tflite").read_bytes()


def get_opcode(model, op):
    entry = model.operatorCodes[op.opcodeIndex]
    return max(entry.builtinCode, entry.deprecatedBuiltinCode)


def is_constant(model, tensor):
    data = model.buffers[tensor.buffer].data
    return data is not None and len(data) > 0


def is_quantized(model):
    return any(t.type in QUANTIZED_TYPES and not is_constant(model, t) for t in model.subgraphs[0].tensors)


def is_stateful(model):
    graph = model.subgraphs[0]
    return any(t.isVariable for t in graph.tensors) or any(
        get_opcode(model, op) == OP.VAR_HANDLE for op in graph.operators
    )


def truncate_before_discrete_ops(model):
    """Truncates the model at the tensors that an arg-max, a suppression or a final DEQUANTIZE reads."""
    graph = model.subgraphs[0]
    removed_tensors, kept, new_outputs = set(), [], []
    for op in graph.operators:
        outputs = set(op.outputs if op.outputs is not None else ())
        inputs = op.inputs if op.inputs is not None else ()
        final = get_opcode(model, op) == OP.DEQUANTIZE and outputs & set(graph.outputs)
        if final or get_opcode(model, op) in (OP.ARG_MAX, OP.CUSTOM) or removed_tensors & set(inputs):
            new_outputs += [i for i in inputs if i not in removed_tensors and not is_constant(model, graph.tensors[i])]
            removed_tensors |= outputs
        else:
            kept.append(op)
    graph.operators, graph.outputs = (
        kept,
        list(dict.fromkeys([i for i in graph.outputs if i not in removed_tensors] + new_outputs)),
    )
    model.signatureDefs = []
    return pack_model(model)


def load_image(height, width, box=None):
    image = Image.open(pathlib.Path(DATA) / "images/grace_hopper.jpg").convert("RGB")
    return np.asarray(image.resize((width, height), box=box))[None]


def make_input(details, rng):
    shape, dtype = tuple(details["shape"]), np.dtype(details["dtype"])
    if len(shape) == 4 and shape[0] == 1 and shape[3] in (3, 4):
        pixels = np.pad(load_image(*shape[1:3]), [(0, 0)] * 3 + [(0, shape[3] - 3)])
        return (pixels / 255 if dtype.kind == "f" else pixels.astype("int32") + np.iinfo(dtype).min).astype(dtype)
    if dtype.kind == "f":
        # Audio is centred on zero. With an offset its filters cancel, and the CPU's own paths differ by 5e-4.
        return rng.uniform(-1 if max(shape, default=0) > 10000 else 0, 1, shape).astype(dtype)
    if dtype.itemsize == 1 and dtype.kind != "b":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    scale = details["quantization"][0]
    return (
        rng.uniform(-1, 1, shape) / scale if scale else rng.integers(0, 2 if dtype.kind == "b" else 16, shape)
    ).astype(dtype)


def invoke_each(interpreter, calls):
    """Returns each output, stacked over the calls."""
    return [np.stack(each).astype("float64") for each in zip(*(invoke(interpreter, x) for x in calls), strict=True)]


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype("float64") - expected) / max(np.linalg.norm(expected), 1e-30)


def check_quantized(model, calls, backend, results):
    """The CPU's three paths disagree; tflare is as close to one of them as they are to each other, plus one step."""
    ops = len(model.subgraphs[0].operators)
    content = truncate_before_discrete_ops(model)
    if len(model.subgraphs[0].operators) < ops:
        results = invoke_each(create_gpu_interpreter(content, backend), calls)
    paths = [invoke_each(create_cpu_interpreter(content, kernels), calls) for kernels in (XNNPACK, PLAIN, REFERENCE)]
    for i, actual in enumerate(results):
        assert actual.shape == paths[0][i].shape
        spread = max(np.abs(a[i] - b[i]).max() for a, b in itertools.combinations(paths, 2))
        distance = min(np.abs(actual - path[i]).max() for path in paths)
        is_integer = model.subgraphs[0].tensors[model.subgraphs[0].outputs[i]].type in QUANTIZED_TYPES
        print(f"output {i}: {distance:g} from the nearest path; they are {spread:g} apart")
        assert distance <= spread + (1 if is_integer else 1e-4 * np.abs(actual).max())


def pytest_generate_tests(metafunc):
    full = metafunc.config.getoption("full")
    backends = metafunc.config.getoption("backends").split(",") if full else ["emulator"]
    metafunc.parametrize(
        ("name", "backend"), list(itertools.product(MODELS if full else sorted(SAMPLE_MODELS), backends))
    )


def test_model_matches_the_cpu(name, backend):
    if name == ATTENTION_MODEL:
        check_attention_mesh(backend)
        return
    content = read_model(name)
    model = schema.ModelT.InitFromPackedBuf(content)
    rng = np.random.default_rng(0)
    oracle = create_cpu_interpreter(content, XNNPACK)
    count = STATEFUL_CALL_COUNT if is_stateful(model) else 1
    calls = [[make_input(details, rng) for details in oracle.get_input_details()] for _ in range(count)]
    interpreter = create_gpu_interpreter(content, backend)
    actual = invoke_each(interpreter, calls)
    if is_quantized(model):
        assert [x.shape for x in actual] == [x.shape for x in invoke_each(oracle, calls)]
        check_quantized(model, calls, backend, actual)
        return

    oracle = create_cpu_interpreter(dequantize_weights(content), XNNPACK)
    errors = [compute_relative_error(a, b) for a, b in zip(actual, invoke_each(oracle, calls), strict=True)]
    for key in oracle.get_signature_list() if len(oracle.get_signature_list()) > 1 else ():
        runner = oracle.get_signature_runner(key)
        inputs = {tensor_name: make_input(details, rng) for tensor_name, details in runner.get_input_details().items()}
        outputs = interpreter.get_signature_runner(key)(**inputs)
        errors += [
            compute_relative_error(outputs[tensor_name], expected) for tensor_name, expected in runner(**inputs).items()
        ]
    print("relative errors:", *(f"{error:.1e}" for error in errors))
    assert max(errors) <= TOLERANCE.get(name, 1e-4)


def check_attention_mesh(backend):
    """The CPU interpreter cannot run this model. Its refined lips and eyes must lie on the plain model's."""
    face = (load_image(192, 192, box=(110, 60, 410, 360)) / 255).astype("float32")
    plain = invoke(create_cpu_interpreter(read_model("face_landmark", "suite/trained"), XNNPACK), [face])[0].reshape(
        -1, 3
    )[:, :2]
    mesh, lips, left_eye, right_eye, left_iris, right_iris, presence = invoke(
        create_gpu_interpreter(read_model(ATTENTION_MODEL), backend), [face]
    )

    def measure_pixel_distance(points, indices):
        return np.linalg.norm(points.reshape(len(indices), -1)[:, :2] - plain[indices], axis=1).mean()

    assert presence.item() > 0
    distances = [
        measure_pixel_distance(mesh, range(len(plain))),
        measure_pixel_distance(lips.ravel()[:22], [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291]),
        measure_pixel_distance(left_eye.ravel()[:18], [33, 7, 163, 144, 145, 153, 154, 155, 133]),
        measure_pixel_distance(right_eye.ravel()[:18], [263, 249, 390, 373, 374, 380, 381, 382, 362]),
        np.linalg.norm(left_iris.ravel()[:2] - plain[[33, 133]].mean(0)),
        np.linalg.norm(right_iris.ravel()[:2] - plain[[263, 362]].mean(0)),
    ]
    print("distances in pixels:", *(f"{distance:.2f}" for distance in distances))
    assert max(distances) < 3
