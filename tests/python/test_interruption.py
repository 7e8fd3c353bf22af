"""Signals and interpreter shutdown while a call is in progress."""

import signal

import numpy as np
import pytest
from harness.cases.control import Variable, build_counted_loop
from harness.models import Op, const, integer, real
from helpers import HOST, build_affine, build_named_model, make_ramp, run_python

import tflare

# More iterations than a run may take, so only an interruption ends the call without an error.
EXCESSIVE_TRIP_COUNT = 2**30


def build_counter():
    """Adds 1 to a resource variable in each of x iterations, and returns the variable."""
    total = Variable("total", const([0]))
    loop = build_counted_loop(integer(), [], lambda _: [total.assign(Op("ADD", total.read(), [1]))])
    return build_named_model(total.initialize(), loop[0], total.read())


@pytest.fixture
def interrupt_after():
    """Schedules the handler of Ctrl-C after that many seconds of this process's CPU time."""
    previous_handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, previous_handler)


def test_interrupted_loop_leaves_the_variables_unchanged(interrupt_after):
    count = tflare.load(build_counter(), backend="emulator")
    assert count(3)[1] == 3
    with pytest.raises(KeyboardInterrupt) as raised:
        interrupt_after(0.05)
        count(EXCESSIVE_TRIP_COUNT)
    assert raised.value.__context__ is None
    assert count(2) == (2, 5)


def test_interrupted_tuning_saves_no_plan(interrupt_after, tmp_path, monkeypatch):
    monkeypatch.delenv("TFLARE_CACHE_MB")
    function = tflare.load(build_named_model(build_affine(3)), backend="gles", tuning="exhaustive", cache_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupt_after(0.01)
        function(make_ramp(3))
    assert not list(tmp_path.rglob("*.tflare-cache"))


@pytest.mark.parametrize("workload", ["run", "loop", "compile", "delegate"])
def test_exit_while_a_daemon_thread_is_in_a_call(workload, tmp_path):
    (tmp_path / "affine.tflite").write_bytes(build_named_model(Op("TANH", real(64))))
    (tmp_path / "counter.tflite").write_bytes(build_counter())
    source = f"""
import itertools, sys, threading, numpy as np, tflare
from {HOST} import Interpreter
function = tflare.load("affine.tflite", backend="gles", resizable=True)
count = tflare.load("counter.tflite", backend="gles")
interpreter = Interpreter("affine.tflite", experimental_delegates=[tflare.load_delegate(backend="gles")])

def delegate(step):
    interpreter.resize_tensor_input(0, [step + 1])
    interpreter.allocate_tensors()
    interpreter.invoke()

call = {{
    "run": lambda step: function(np.ones(64, "f")),
    "loop": lambda step: count({EXCESSIVE_TRIP_COUNT} if step else 1),
    "compile": lambda step: function(np.ones(step + 1, "f")),
    "delegate": delegate,
}}["{workload}"]
started = threading.Event()

def work():
    for step in itertools.count():
        call(step)
        started.set()

threading.Thread(target=work, daemon=True).start()
started.wait()
print("done")
"""
    result = run_python(source, cwd=tmp_path)
    assert result.stdout == "done\n" and "Traceback" not in result.stderr


def test_exit_handler_can_join_a_thread_that_runs_a_model():
    source = f"""
import atexit, threading
requested = threading.Event()
atexit.register(lambda: (requested.set(), worker.join()))
import tflare
function = tflare.load({build_named_model(build_affine(1))!r}, backend="emulator")
worker = threading.Thread(target=lambda: (requested.wait(), print(function([1.0]))), daemon=True)
worker.start()
"""
    assert run_python(source).stdout == f"{np.float32([3])}\n"
