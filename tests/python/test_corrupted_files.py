"""Seeded corruption of input and settings files causes a one-line error or a normal run, never a crash."""

import numpy as np
import pytest
from harness.models import Op, real
from helpers import BUILD, build_named_model, make_ramp, run_process
from scipy.io import wavfile

SETTINGS = '{"gpu_settings": {"force_backend": "UNSET", "model_token": "a"}, "cpu_settings": {"num_threads": [2, 1.5]}}'


@pytest.mark.parametrize("name", ["x.npy", "x.wav", "settings.json"])
def test_corrupted_file(tmp_path, name):
    (tmp_path / "m.tflite").write_bytes(build_named_model(Op("NEG", real(1, 8))))
    np.save(tmp_path / "x.npy", make_ramp(1, 8))
    wavfile.write(tmp_path / "x.wav", 16000, np.arange(8, dtype="int16"))
    (tmp_path / "settings.json").write_text(SETTINGS)
    arguments = "run", "m.tflite", "--backend", "emulator", "--settings", "settings.json", "--input"
    intact = np.fromfile(tmp_path / name, "uint8")
    rng = np.random.default_rng(0)
    statuses = set()
    for seed in range(40):
        data = intact[: rng.integers(1, intact.size)].copy() if seed % 8 == 1 else intact.copy()
        if seed > 0:
            data[rng.integers(data.size, size=2)] = rng.choice([0, 255, *b'-9("{,', *intact], 2)
        data.tofile(tmp_path / name)
        result = run_process(
            BUILD / "tflare", *arguments, "x.wav" if name == "x.wav" else "x.npy", cwd=tmp_path, errors="replace"
        )
        assert result.returncode in (0, 1) and "internal error" not in result.stderr, (seed, result.stderr)
        assert result.returncode == 0 or result.stderr.count("\n") == 1, (seed, result.stderr)
        statuses.add(result.returncode)
    assert statuses == {0, 1}
