"""The disk cache: when it is used, and that corrupting or removing entries never changes a result."""

import concurrent.futures
import fcntl
import json
import os
import pathlib
import resource
import stat

import numpy as np
import pytest
from harness.models import Op, const, integer, real
from helpers import (
    BUILD,
    build_accumulator,
    build_named_model,
    import_host,
    make_ramp,
    resize_and_invoke,
    run_checked,
    run_process,
)

import tflare

TFLARE = BUILD / "tflare"
CACHE = pathlib.Path("cache")


def make_weights(seed, rows=64):
    return np.random.default_rng(seed).integers(-4, 5, (rows, 64)).astype("float32")


def build_dense_model(seed, rows=64):
    return build_named_model(
        Op("FULLY_CONNECTED", real(1, 64), const(make_weights(seed, rows)), None), dynamic_batch=True
    )


@pytest.fixture(autouse=True)
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TFLARE_CACHE_MB")
    monkeypatch.setenv("TFLARE_CACHE_DIR", str(tmp_path / CACHE))
    pathlib.Path("m.tflite").write_bytes(build_dense_model(0))
    np.save("x.npy", make_ramp(1, 64) % 8)


def make_command(*flags, output="out.npz", backend="vulkan"):
    arguments = "bench", "m.tflite", "--backend", backend, "--input", "x.npy", "--output", output
    return [TFLARE, *arguments, "--json", "--seconds", "0", *flags]


def check_output(output="out.npz", seed=0, rows=64):
    np.testing.assert_array_equal(np.load(output)["out0"], np.load("x.npy") @ make_weights(seed, rows).T)


def run_and_report(*flags, seed=0, rows=64, backend="vulkan", key="loaded_from", **options):
    """Runs the model in a new process, checks its result, and returns field `key` of the JSON report."""
    report = json.loads(run_checked(*make_command(*flags, backend=backend), **options).stdout)
    check_output(seed=seed, rows=rows)
    return report[key]


def list_entries(directory=CACHE):
    return sorted(directory.glob("*.tflare-cache*"), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("backend", ["gles", "opencl", "vulkan"])
def test_a_second_process_loads_from_the_cache(backend):
    assert [run_and_report(backend=backend), run_and_report(backend=backend)] == ["compiler", "cache"]


def test_plan_is_cached_without_driver_binaries():
    options = {"backend": "gles", "env": {"MESA_SHADER_CACHE_DISABLE": "true"}}
    assert [run_and_report(**options), run_and_report(**options)] == ["compiler", "cache"]


def test_changed_weights_get_a_new_plan_and_the_same_programs():
    run_and_report()
    before = os.stat("m.tflite")
    pathlib.Path("m.tflite").write_bytes(build_dense_model(1))
    os.utime("m.tflite", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_and_report(seed=1) == "compiler"
    assert len(list_entries()) == 3


def test_options_shapes_and_the_driver_each_have_their_own_plan():
    run_and_report()
    assert run_and_report("--precision", "fp16") == "compiler"
    assert run_and_report("--no-fusion") == "compiler"
    assert run_and_report(env={"LP_NATIVE_VECTOR_WIDTH": "128"}, backend="gles") == "compiler"
    assert (
        run_and_report(env={"LP_NATIVE_VECTOR_WIDTH": "128", "MESA_GLES_VERSION_OVERRIDE": "3.1"}, backend="gles")
        == "compiler"
    )
    assert run_and_report() == "cache"
    np.save("x.npy", make_ramp(2, 64) % 8)
    assert run_and_report() == "compiler"


def generate_corruptions(content):
    for size in (0, 7, 40, len(content) // 2, len(content) - 1):
        yield content[:size]
    for offset in (*range(0, len(content), len(content) // 12), *range(len(content) - 24, len(content), 7)):
        yield content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
    yield content + b"\0"


def test_corrupted_entry_is_replaced():
    def run_and_check():
        result = tflare.load("m.tflite", backend="vulkan")(np.load("x.npy"))
        np.testing.assert_array_equal(result, np.load("x.npy") @ make_weights(0).T)

    run_and_check()
    paths = list_entries()
    for versions in zip(*(generate_corruptions(path.read_bytes()) for path in paths), strict=False):
        for path, version in zip(paths, versions, strict=True):
            path.write_bytes(version)
        run_and_check()
        assert all(path.read_bytes() != version for path, version in zip(paths, versions, strict=True))
    assert run_and_report() == "cache"


def test_entry_under_another_key_is_rejected():
    run_and_report()
    first = list_entries()[-1]
    pathlib.Path("m.tflite").write_bytes(build_dense_model(1))
    run_and_report(seed=1)
    (second,) = set(list_entries()[1:]) - {first}
    second.write_bytes(first.read_bytes())
    assert run_and_report(seed=1) == "compiler"


def test_unwritable_directory_disables_the_cache():
    assert [run_and_report("--cache-dir", "m.tflite/cache") for _ in range(2)] == ["compiler"] * 2


@pytest.mark.parametrize("max_file_bytes", [1000, 17000])
def test_failed_write_leaves_no_partial_entry(max_file_bytes):
    """The weights take 16,384 bytes, so the write fails either in the weights or in the index after them."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    assert run_and_report(preexec_fn=limit_file_size, env={"MESA_SHADER_CACHE_DISABLE": "true"}) == "compiler"
    assert all(path.suffix == ".tflare-cache" for path in list_entries())
    assert run_and_report() == "compiler"


def test_stale_temporary_file_is_removed_and_a_locked_one_is_kept():
    run_and_report()
    entry = list_entries()[-1]
    stale, locked = (entry.with_name(f"{entry.name}.{suffix}") for suffix in ("aaaaaa", "bbbbbb"))
    for temporary_file in (stale, locked):
        temporary_file.touch(0o600)
        temporary_file.write_bytes(entry.read_bytes()[:5000])
    entry.unlink()
    with locked.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert run_and_report() == "compiler"
    assert (stale.exists(), locked.exists()) == (False, True)


def test_eight_concurrent_processes():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: run_checked(*make_command(output=f"{i}.npz")), range(8)))
    for i in range(8):
        check_output(f"{i}.npz")
    assert (len(list_entries()), run_and_report()) == (2, "cache")


def test_entries_are_private():
    run_and_report("--cache-dir", "new/nested", umask=0)
    paths = [pathlib.Path("new"), *pathlib.Path("new").rglob("*")]
    assert sorted(stat.S_IMODE(path.stat().st_mode) for path in paths) == [0o600, 0o600, 0o700, 0o700]
    for path in list_entries(pathlib.Path("new/nested")):
        path.chmod(0o666)
    assert run_and_report("--cache-dir", "new/nested") == "compiler"


def test_least_recently_used_entry_is_evicted():
    def load_model(seed):
        pathlib.Path("m.tflite").write_bytes(build_dense_model(seed, 1280))
        return run_and_report(seed=seed, rows=1280, env={"TFLARE_CACHE_MB": "1"})

    assert [load_model(seed) for seed in (0, 1, 0, 2)] == ["compiler", "compiler", "cache", "compiler"]
    assert sum(path.stat().st_size for path in list_entries()) <= 1e6
    assert [load_model(seed) for seed in (0, 1)] == ["cache", "compiler"]


def test_clearing_removes_only_entries():
    run_and_report()
    others = [CACHE / name for name in ("notes.txt", "mine.tflare-cache", f"{'0' * 32}.tflare-cache")]
    for path in others:
        path.touch(0o600)
        path.write_text("not tflare's")
    (CACHE / "mine.tflare-cache").write_bytes(list_entries()[-1].read_bytes())
    others.append(CACHE / f"{'1' * 32}.tflare-cache")
    others[-1].symlink_to("mine.tflare-cache")
    assert "2 entries" in run_checked(TFLARE, "cache").stdout
    assert "removed 2 entries" in run_checked(TFLARE, "cache", "--clear").stdout
    assert sorted(CACHE.iterdir()) == sorted(others)


def test_cache_directory_selection(tmp_path):
    unset = {"TFLARE_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": str(tmp_path / "home")}
    run_and_report("--no-cache")
    run_and_report(env={"TFLARE_CACHE_MB": "0"})
    assert not CACHE.exists()
    run_and_report(env=unset)
    run_and_report(env=unset | {"XDG_CACHE_HOME": str(tmp_path / "xdg")})
    assert [len(list_entries(tmp_path / directory)) for directory in ("home/.cache/tflare", "xdg/tflare")] == [2, 2]
    assert run_and_report("--no-cache", env=unset) == "compiler"
    assert "TFLARE_CACHE_MB" in run_process(*make_command(), env={"TFLARE_CACHE_MB": "1G"}).stderr


def test_later_loads_use_a_tuned_plan():
    assert run_and_report(key="tuning") == "none"
    assert run_and_report("--tuning", "fast") == "compiler"
    assert (run_and_report(key="tuning"), run_and_report("--tuning", "fast")) == ("fast", "cache")
    assert "none, fast, exhaustive" in run_process(*make_command("--tuning", "slow")).stderr


def test_tune_command_saves_the_plan_or_warns():
    tune = TFLARE, "tune", "m.tflite", "--backend", "vulkan", "--rounds", "1"
    assert "not saved" in run_checked(*tune, "--no-cache").stderr
    assert "not saved" not in run_checked(*tune).stderr
    assert run_and_report(key="tuning") == "fast"


def test_a_table_larger_than_one_upload():
    table, rows = make_ramp(1_200_000, 7), np.int32([0, 74_911, 74_912, 1_199_999])
    content = build_named_model(Op("GATHER", const(table), integer(4)))
    for _ in range(2):
        gather = tflare.load(content, backend="vulkan", resizable=True)
        for indices in (rows, rows[1:]):
            np.testing.assert_array_equal(gather(indices), table[indices])
    assert len(list_entries()) == 4


def test_cached_plan_starts_with_initial_state():
    for _ in range(2):
        total = tflare.load(build_named_model(*build_accumulator()), backend="vulkan")
        assert [total(np.float32([1, 2])).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert len(list_entries()) == 2


def test_delegate_does_not_use_the_model_token_as_the_key(capfd):
    for seed in (0, 1, 0):
        options = {"serialization_dir": "app", "model_token": "../v 1", "backend": "vulkan", "verbose": True}
        interpreter = import_host().Interpreter(
            model_content=build_dense_model(seed), experimental_delegates=[tflare.load_delegate(**options)]
        )
        np.testing.assert_array_equal(
            resize_and_invoke(interpreter, np.load("x.npy"))[0], np.load("x.npy") @ make_weights(seed).T
        )
    steps = [line.split()[1] for line in capfd.readouterr().err.splitlines() if "kernels for" in line]
    assert steps == ["compiled", "compiled", "loaded"]

    run_and_report("--cache-dir", "app")
    assert "token   %2E.%2Fv%201: 3 entries" in run_checked(TFLARE, "cache", "--cache-dir", "app").stdout
    run_checked(TFLARE, "cache", "--cache-dir", "app", "--clear", "--token", "../v 1")
    assert len(list_entries(pathlib.Path("app"))) == 2
