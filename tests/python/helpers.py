"""Helpers for the tests that use the built command, libraries and package as users do."""

import importlib
import os
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness.cases.control import Variable
from harness.models import Case, GraphWriter, ModelWriter, Op, const, pack_model, real

import tflare

ROOT = pathlib.Path(__file__).parents[2]
BUILD = pathlib.Path(tflare.__file__).absolute().parents[2]
DATA = pathlib.Path(os.environ.get("TFLARE_TEST_DATA", ""))
requires_test_data = pytest.mark.skipif("TFLARE_TEST_DATA" not in os.environ, reason="TFLARE_TEST_DATA is not set")

# The module whose Interpreter loads the delegate.
HOST = os.environ.get("TFLARE_TEST_HOST", "ai_edge_litert.interpreter")
# The timeout of a subprocess, in seconds.
TIMEOUT = float(os.environ.get("TFLARE_TEST_TIMEOUT", "300"))


def import_host():
    return importlib.import_module(HOST)


def run_process(*arguments, timeout=TIMEOUT, **options):
    """On timeout, kills the process and its children, and the return code is -9."""
    path = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | options.pop("env", {})
    command = ["timeout", "--verbose", "--signal=KILL", *map(str, (timeout, *arguments))]
    result = subprocess.run(command, capture_output=True, text=True, check=False, env=environment, **options)
    # Progress lines depend on system load, so remove them.
    result.stderr = re.sub(r"tflare: .* \(\d+ s so far\)\n", "", result.stderr)
    return result


def run_checked(*arguments, **options):
    result = run_process(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


DEVICES = run_checked(BUILD / "tflare", "devices").stdout
GPU_BACKENDS = {line.split()[0] for line in DEVICES.splitlines() if line.endswith("(GPU)")}
requires_no_gpu = pytest.mark.skipif(bool(GPU_BACKENDS), reason="it tests the behaviour without a GPU")


def run_python(source, **options):
    return run_checked(sys.executable, "-c", source, **options)


def build_named_model(*roots, dynamic_batch=False, **signatures):
    """Inputs are named x, y, z, and outputs out0, out1... A signature is a list of roots, in a subgraph of its own."""
    writer = ModelWriter([Case(*roots)])
    graphs = {"main": 0} if signatures else {}
    for key, signature_roots in signatures.items():
        graphs[key] = len(writer.model.subgraphs)
        GraphWriter(writer).add_roots(signature_roots)
    writer.model.signatureDefs = []
    for key, index in (graphs or {"main": 0}).items():
        graph = writer.model.subgraphs[index]
        for names, tensors in (("xyz", graph.inputs), ([f"out{i}" for i in range(9)], graph.outputs)):
            for name, tensor in zip(names, tensors, strict=False):
                graph.tensors[tensor].name = name
        for tensor in graph.inputs if dynamic_batch else ():
            graph.tensors[tensor].shapeSignature = [-1, *graph.tensors[tensor].shape[1:]]
        if graphs:
            tensor_maps = [
                [schema.TensorMapT(name=graph.tensors[i].name, tensorIndex=i) for i in side]
                for side in (graph.inputs, graph.outputs)
            ]
            writer.model.signatureDefs.append(schema.SignatureDefT(*tensor_maps, signatureKey=key, subgraphIndex=index))
    return pack_model(writer.model)


def set_tensor_names(content, name):
    edited = schema.ModelT.InitFromPackedBuf(content)
    for tensor in edited.subgraphs[0].tensors:
        tensor.name = name
    return pack_model(edited)


def set_shape_signature(content, signature):
    """Sets the shape signature of the first input."""
    edited = schema.ModelT.InitFromPackedBuf(content)
    graph = edited.subgraphs[0]
    graph.tensors[graph.inputs[0]].shapeSignature = signature
    return pack_model(edited)


def build_affine(*shape):
    """2x + 1"""
    return Op("ADD", Op("MUL", real(*shape), 2.0), 1.0)


def build_accumulator():
    """Returns the roots of a graph that outputs the running sum of its inputs, stored in a resource variable."""
    total = Variable("total", const(np.zeros(2)))
    updated = Op("ADD", total.read(), real(2))
    return [total.initialize(), total.assign(updated), updated]


def make_ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def resize_and_invoke(interpreter, *inputs):
    """Resizes the input tensors to the shapes of `inputs` where they differ, and returns the outputs."""
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
