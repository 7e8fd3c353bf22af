"""The order and names of inputs and outputs, in `tflare.load` and the command."""

import pickle

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness.models import Op, integer, pack_model, real, serialize_ops
from helpers import BUILD, run_checked, run_process

import tflare


def build_model(inputs, output_names=None):
    """`inputs` maps signature names to tensors, in the graph's order. Output i is the negation of input i."""
    edited = schema.ModelT.InitFromPackedBuf(serialize_ops(*(Op("NEG", tensor) for tensor in inputs.values())))
    graph = edited.subgraphs[0]
    output_names = output_names or [f"negated_{name}" for name in inputs]
    tensor_maps = [
        [schema.TensorMapT(name=name, tensorIndex=index) for name, index in sorted(zip(names, indices, strict=True))]
        for names, indices in ((inputs, graph.inputs), (output_names, graph.outputs))
    ]
    edited.signatureDefs = [schema.SignatureDefT(*tensor_maps, signatureKey="serving_default", subgraphIndex=0)]
    return pack_model(edited)


def load_function(inputs, output_names=None, **options):
    return tflare.load(build_model(inputs, output_names), backend="emulator", **options)


@pytest.mark.parametrize("signature", [None, "serving_default"])
def test_numbered_names_give_the_order(signature):
    numbers = [3, 10, 0, 2, 11, 1, 9, 4, 8, 5, 7, 6]
    function = load_function(
        {f"args_{n}": real() for n in numbers}, [f"output_{n}" for n in numbers], signature=signature
    )
    assert function(*range(12)) == tuple(range(0, -12, -1))
    assert function.input_names == [f"args_{n}" for n in range(12)]
    assert [details["index"] for details in function.inputs] == [2 * numbers.index(n) for n in range(12)]
    assert [details["index"] for details in function.outputs] == [2 * numbers.index(n) + 1 for n in range(12)]


def test_list_arguments_and_keywords_follow_the_numbered_inputs():
    function = load_function({name: real() for name in ("mask", "args_1", "args_0_1", "args_0")})
    expected = {"negated_args_0": -1, "negated_args_0_1": -2, "negated_args_1": -3, "negated_mask": -4}
    assert dict(function(1, 2, 3, 4)) == dict(function(1, 2, mask=4, args_1=3)) == expected


def test_outputs_are_accessible_by_name():
    function = load_function({"args_0": real(), "args_1": real()}, ["scores", "boxes"])
    for outputs in (function(1, 2), pickle.loads(pickle.dumps(function(1, 2)))):
        assert (outputs["boxes"], outputs.scores, outputs[-1], outputs[:1]) == (-2, -1, -2, (-1,))
        assert list(outputs.items()) == [("scores", -1), ("boxes", -2)] and outputs.keys() == function.output_names
        with pytest.raises(KeyError, match=r"'classes'.*'scores', 'boxes'"):
            outputs["classes"]


def test_ambiguous_positional_call_names_the_inputs():
    function, value = load_function({"mask": real(2), "ids": real(2), "types": real(2)}), np.float32([1, 2])
    for call in (lambda: function(value, value, value), lambda: function(value, value, types=value)):
        with pytest.raises(ValueError, match=r"ambiguous.*'mask', 'ids'"):
            call()
    assert function(value, ids=2 * value, types=value)["negated_ids"].tolist() == [-2, -4]


def test_positional_call_is_accepted_only_if_no_other_order_fits():
    short, long = np.float32([1]), np.float32([2, 3])
    assert load_function({"a": real(1), "b": real(2)})(short, long)["negated_a"] == -1
    assert load_function({"a": real(), "b": integer()})(0.5, 2) == (-0.5, -2)
    for call in (
        lambda: load_function({"a": real(1), "b": real(2)}, resizable=True)(short, long),
        lambda: load_function({"a": real(), "b": integer()})(1, 2),
    ):
        with pytest.raises(ValueError, match="ambiguous"):
            call()


def test_command_orders_or_rejects_unnamed_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in (1, 2):
        np.save(f"{value}.npy", np.float32([value]))
    command = BUILD / "tflare", "run", "m.tflite", "--backend", "emulator", "--output", "out.npz", "--input", "1.npy"

    (tmp_path / "m.tflite").write_bytes(build_model({"args_1": real(1), "args_0": real(1)}))
    run_checked(*command, "--input", "2.npy")
    assert [output.item() for output in np.load("out.npz").values()] == [-2, -1]

    (tmp_path / "m.tflite").write_bytes(build_model({"mask": real(1), "ids": real(1)}))
    result = run_process(*command, "--input", "2.npy")
    assert result.returncode == 1 and "ambiguous" in result.stderr and "mask, ids" in result.stderr
    run_checked(*command, "--input", "mask=2.npy")
    assert [output.item() for output in np.load("out.npz").values()] == [-2, -1]
