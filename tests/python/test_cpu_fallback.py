"""The CPU fallback of `python -m tflare` gives the results of an undelegated run, or raises."""

import json
import sys

import numpy as np
import pytest
from harness.cases import recurrent
from harness.cases.control import Variable
from harness.models import TANH, Op, const, real
from helpers import HOST, build_named_model, run_checked

SHAPE = recurrent.BATCH, 1, recurrent.WIDTH

# Prints what each scenario yields as JSON. An exception that names tflare ends a scenario with its message.
APPLICATION = f"""
import contextlib, json, os, shutil, sys, unittest.mock
import numpy as np
from {HOST} import Interpreter, OpResolverType

class Model:
    def __init__(self, path):
        # XNNPACK would hide the inner tensor too.
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = Interpreter(path, experimental_op_resolver_type=resolver)
        self.interpreter.allocate_tensors()
        self.input = self.interpreter.get_input_details()[0]["index"]
        self.output = self.interpreter.get_output_details()[0]["index"]
        self.inner = self.output - 1

    def fill(self, value):
        self.interpreter.set_tensor(self.input, np.full(self.interpreter.get_input_details()[0]["shape"], value, "f"))

    def run(self, value):
        self.fill(value)
        self.interpreter.invoke()
        return self.interpreter.get_tensor(self.output)

def read_before_any_run(m):
    m.fill(0.5)
    m.interpreter.get_tensor(m.inner)
    m.interpreter.invoke()
    yield m.interpreter.get_tensor(m.output)

def read_after_runs(m):
    yield from (m.run(value) for value in (0.1, 0.7, -0.3))
    yield m.interpreter.get_tensor(m.inner)
    yield m.interpreter.get_tensor(m.output)
    yield m.run(0.2)

def read_view_after_resize_and_reset(m):
    m.run(0.4)
    m.interpreter.resize_tensor_input(m.input, [{SHAPE[0]}, 2, {SHAPE[2]}])
    m.interpreter.allocate_tensors()
    m.interpreter.tensor(m.input)()[...] = 0.3
    m.interpreter.invoke()
    m.interpreter.reset_all_variables()
    output = m.interpreter.tensor(m.output)()
    yield m.interpreter.tensor(m.inner)().copy()
    yield output.copy()
    del output
    yield m.run(0.2)

def read_after_deleting_the_file(m):
    shutil.copy(sys.argv[1], "copy.tflite")
    m = Model("copy.tflite")
    m.run(0.6)
    os.remove("copy.tflite")
    directory = os.getcwd()
    os.chdir("/")
    yield m.interpreter.get_tensor(m.inner)
    os.chdir(directory)

def read_after_overwriting_the_input(m):
    m.run(0.6)
    m.fill(0.1)
    yield m.interpreter.get_tensor(m.inner)

def read_while_holding_an_input_view(m):
    m.run(0.6)
    view = m.interpreter.tensor(m.input)()
    yield m.interpreter.get_tensor(m.inner)

def read_after_many_runs(m):
    fallback = sys.modules.get("_tflare_fallback")
    with unittest.mock.patch.object(fallback, "_MAX_HISTORY_BYTES", 4096) if fallback else contextlib.nullcontext():
        for _ in range(9):
            m.run(0.1)
    yield m.interpreter.get_tensor(m.inner)

def call_signature_in_a_forked_child(m):
    runner = m.interpreter.get_signature_runner("main")
    for step_count in (2, 2):
        runner(x=np.full([{SHAPE[0]}, step_count, {SHAPE[2]}], 0.3, "f"))
    if os.fork() != 0:
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    for step_count in (2, 2, 1):
        yield runner(x=np.full([{SHAPE[0]}, step_count, {SHAPE[2]}], 0.5, "f"))["out0"]

results = {{}}
for scenario in sys.argv[2:]:
    try:
        results[scenario] = [array.tolist() for array in globals()[scenario](Model(sys.argv[1]))]
    except (RuntimeError, ValueError) as error:
        results[scenario] = str(error)
print(json.dumps(results))
"""
SCENARIOS = [
    "read_before_any_run",
    "read_after_runs",
    "read_view_after_resize_and_reset",
    "read_after_deleting_the_file",
    "read_after_overwriting_the_input",
    "read_while_holding_an_input_view",
    "read_after_many_runs",
    # Last, because the child cannot use the delegate.
    "call_signature_in_a_forked_child",
]


def build_model(state):
    """The output is NEG of the inner tensor, whose index is one less."""
    inner, roots = Op("ABS", real(*SHAPE)), []
    if state == "variable tensor":
        inner = Op("UNIDIRECTIONAL_SEQUENCE_RNN", inner, *recurrent.make_rnn_tensors(), fused_activation_function=TANH)
    elif state == "resource variable":
        total = Variable("total", const(np.ones(1)))
        updated = Op("ADD", total.read(), Op("REDUCE_MAX", Op("RESHAPE", inner, [-1]), [0], keep_dims=True))
        inner, roots = Op("MUL", inner, updated), [total.initialize(), total.assign(updated)]
    return build_named_model(*roots, Op("NEG", inner), unused=[Op("NEG", real(1))])


@pytest.mark.parametrize(
    ("state", "expected_errors"),
    [
        ("none", {"read_after_overwriting_the_input": "inputs of its last run were overwritten"}),
        ("variable tensor", {}),
        ("resource variable", {"read_after_many_runs": "state cannot be transferred"}),
    ],
)
def test_fallback_matches_an_undelegated_run_or_raises(state, expected_errors, tmp_path):
    (tmp_path / "model.tflite").write_bytes(build_model(state))
    (tmp_path / "app.py").write_text(APPLICATION)
    undelegated, delegated = (
        run_checked(sys.executable, *launcher, "app.py", "model.tflite", *SCENARIOS, cwd=tmp_path)
        for launcher in ([], ["-m", "tflare", "--backend", "emulator"])
    )
    expected, actual = json.loads(undelegated.stdout), json.loads(delegated.stdout)
    expected_errors = expected_errors | {"read_while_holding_an_input_view": "release the view"}
    for scenario in SCENARIOS:
        assert isinstance(expected[scenario], list), scenario
        if scenario in expected_errors:
            assert expected_errors[scenario] in actual[scenario]
            continue
        assert isinstance(actual[scenario], list), scenario
        for actual_result, expected_result in zip(actual[scenario], expected[scenario], strict=True):
            np.testing.assert_allclose(actual_result, expected_result, atol=1e-5, err_msg=scenario)
    assert delegated.stderr.count("goes back to the CPU") == len(SCENARIOS) - 1 - (state == "resource variable")
