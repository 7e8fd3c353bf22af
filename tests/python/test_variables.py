"""A model's state across resizes, allocations and resets, compared with LiteRT's."""

import random

import numpy as np
import pytest
from harness.cases import recurrent
from harness.cases.control import Variable, build_counted_loop, build_if
from harness.models import TANH, Op, boolean, const, integer, real
from helpers import build_accumulator, build_named_model, import_host, make_ramp, resize_and_invoke

import tflare

STEP_COUNTS = (1, 2, 3)


def apply_rnn(sequence):
    return Op("UNIDIRECTIONAL_SEQUENCE_RNN", sequence, *recurrent.make_rnn_tensors(), fused_activation_function=TANH)


def build_stateful_model(has_resource_variable):
    """Each of its two signatures has a variable tensor. They share the resource variable."""
    total = Variable("total", const(np.ones(1)))

    def build_roots():
        hidden = apply_rnn(real(recurrent.BATCH, 1, recurrent.WIDTH))
        if not has_resource_variable:
            return [hidden]
        updated = Op("ADD", total.read(), [0.25])
        return [total.assign(updated), Op("ADD", hidden, updated)]

    initializers = [total.initialize()] if has_resource_variable else []
    return build_named_model(*initializers, *build_roots(), other=build_roots())


def generate_sequence(rng, step_count):
    shape = recurrent.BATCH, step_count, recurrent.WIDTH
    return np.random.default_rng(rng.randrange(2**32)).uniform(-1, 1, shape).astype("float32")


def run_random_calls(interpreter, seed):
    """Returns the results of a sequence of calls that depends only on `seed`."""
    rng = random.Random(seed)
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]
    results = resize_and_invoke(interpreter, generate_sequence(rng, 1))
    # LiteRT cannot reset the variables of a signature that has never been allocated.
    interpreter.get_signature_runner("other")(x=generate_sequence(rng, 1))
    for _ in range(60):
        action = rng.choice(["invoke"] * 3 + ["allocate", "resize", "reset", "main", "other", "other"])
        step_count = interpreter.get_input_details()[0]["shape"][1]
        if action == "invoke":
            results += resize_and_invoke(interpreter, generate_sequence(rng, step_count))
        elif action == "allocate":
            interpreter.allocate_tensors()
        elif action == "resize":
            for _ in range(rng.randint(1, 2)):
                interpreter.resize_tensor_input(input_index, generate_sequence(rng, rng.choice(STEP_COUNTS)).shape)
        elif action == "reset":
            interpreter.reset_all_variables()
        else:
            sequence = generate_sequence(rng, rng.choice([*STEP_COUNTS, 2, 2]))
            results.append(interpreter.get_signature_runner(action)(x=sequence)["out0"])
            if action == "main":
                results.append(interpreter.get_tensor(output_index))
    return results


@pytest.mark.parametrize("has_resource_variable", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_random_call_sequences_match_litert(seed, has_resource_variable):
    content = build_stateful_model(has_resource_variable)
    expected = run_random_calls(import_host().Interpreter(model_content=content), seed)
    delegate = tflare.load_delegate(backend="emulator")
    for interpreter in (
        tflare.Interpreter(model_content=content, backend="emulator"),
        import_host().Interpreter(model_content=content, experimental_delegates=[delegate]),
    ):
        for actual_result, expected_result in zip(run_random_calls(interpreter, seed), expected, strict=True):
            np.testing.assert_allclose(actual_result, expected_result, atol=1e-5, strict=True)


def test_function_resets_variable_tensors_when_shapes_change():
    content, rng = build_stateful_model(True), random.Random(0)
    function = tflare.load(content, backend="emulator", resizable=True)
    runner = import_host().Interpreter(model_content=content).get_signature_runner("main")
    for step_count in (2, 2, 3, 2, 2):
        sequence = generate_sequence(rng, step_count)
        np.testing.assert_allclose(function(sequence), runner(x=sequence)["out0"], atol=1e-5)
        with pytest.raises(ValueError, match="takes float32"):
            function(np.zeros(3, "int8"))


@pytest.mark.parametrize("caller", ["branch", "loop", "unrolled loop"])
def test_variable_tensors_of_a_called_subgraph_restart_at_each_call(caller):
    shape = [recurrent.BATCH, 1, recurrent.WIDTH]
    sequence = generate_sequence(random.Random(0), 1)
    if caller == "branch":
        root, inputs = build_if(boolean(1), [real(*shape)], apply_rnn, apply_rnn), [np.array([True]), sequence]
    else:
        count, inputs = (integer(), [np.array(3, "int32"), sequence]) if caller == "loop" else (const(3), [sequence])
        root = build_counted_loop(count, [real(*shape)], lambda _, x: [Op("SLICE", apply_rnn(x), [0, 0, 0], shape)])[2]
    actual = tflare.Interpreter(model_content=build_named_model(root), backend="emulator")
    expected = import_host().Interpreter(model_content=build_named_model(root))
    for _ in range(3):
        np.testing.assert_allclose(resize_and_invoke(actual, *inputs), resize_and_invoke(expected, *inputs), atol=1e-5)


def test_reset_restores_resource_variables():
    interpreter = tflare.Interpreter(model_content=build_named_model(*build_accumulator()), backend="emulator")
    assert [resize_and_invoke(interpreter, make_ramp(2))[0][1] for _ in range(2)] == [1, 2]
    interpreter.reset()
    assert resize_and_invoke(interpreter, make_ramp(2))[0][1] == 1


def test_resize_keeps_the_values_of_other_inputs():
    interpreter = tflare.Interpreter(model_content=build_named_model(Op("ADD", real(1), real(1))), backend="emulator")
    resize_and_invoke(interpreter, make_ramp(1), make_ramp(1) + 5)
    interpreter.resize_tensor_input(0, [2])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, make_ramp(2))
    interpreter.invoke()
    assert interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist() == [5, 6]


def test_resource_variable_is_not_read_with_another_shape():
    saved, value = Variable("saved", real(2)), real(2)
    content = build_named_model(saved.assign(value), Op("NEG", value), read=[Op("ADD", saved.read(), real(1))])
    interpreter = tflare.Interpreter(model_content=content, backend="emulator")
    write, read = (interpreter.get_signature_runner(key) for key in ("main", "read"))
    write(x=make_ramp(3))
    with pytest.raises(RuntimeError, match="shape or type other than that of its last assignment"):
        read(x=make_ramp(1))
    write(x=make_ramp(2))
    assert read(x=make_ramp(1))["out0"].tolist() == [0, 1]


def test_views_stay_connected_until_their_own_shape_changes():
    content = build_named_model(Op("SUM", Op("MUL", real(1), real(1)), [0], keep_dims=True))
    interpreter = tflare.Interpreter(model_content=content, backend="emulator")
    interpreter.allocate_tensors()
    resized, factor = interpreter.tensor(0)(), interpreter.tensor(1)()[:1]
    total = interpreter.tensor(interpreter.get_output_details()[0]["index"])()
    for count in (3, 4, 1, 3):
        factor[0] = count + 1
        interpreter.resize_tensor_input(0, [count])
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones(count, "float32"))
        interpreter.invoke()
        assert total[0] == count * (count + 1)
        factor[0] = -1
        interpreter.invoke()
        assert total[0] == -count
    with pytest.raises(ValueError, match="read-only"):
        resized[0] = 1
