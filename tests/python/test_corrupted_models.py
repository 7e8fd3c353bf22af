"""A corrupted model is rejected with an error, or runs in bounds. `--mutants FIRST:END` chooses the seeds."""

import numpy as np
from harness.compare import create_gpu_interpreter, invoke
from harness.mutations import generate_mutant

# These substrings identify a broken invariant in the engine, or an out-of-bounds access in the emulator.
BUG_MESSAGES = ("internal error", "emulator")


def test_corrupted_models(request):
    failures, accepted_count = [], 0
    for seed in range(*map(int, request.config.getoption("mutants").split(":"))):
        content, is_small = generate_mutant(seed)
        try:
            interpreter = create_gpu_interpreter(content, "emulator")
            rng = np.random.default_rng(seed)
            if is_small and interpreter.num_subgraphs() == 1:  # A loop may have become infinite.
                details = interpreter.get_input_details()
                invoke(interpreter, [rng.integers(-9, 99, each["shape"]).astype(each["dtype"]) for each in details])
            accepted_count += 1
        except Exception as error:
            if not isinstance(error, ValueError | RuntimeError) or any(
                message in str(error) for message in BUG_MESSAGES
            ):
                failures.append(f"seed {seed}: {error}")
    assert not failures, "\n".join(["", *failures])
    assert accepted_count > 0
