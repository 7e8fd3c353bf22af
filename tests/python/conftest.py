"""Options that select the back ends, precisions and seeds of the model tests."""

import zlib

import pytest

pytest.register_assert_rewrite("harness")

DEFAULT_BACKENDS = "emulator,emulator:gles31,gles,vulkan,opencl"
# Drivers compile slowly, so without --full each runs every Nth case.
SAMPLING_STRIDES = {"gles": 24, "vulkan": 24, "opencl": 96}


def pytest_addoption(parser):
    parser.addoption("--backends", default=DEFAULT_BACKENDS, help="BACKEND[:TARGET[:STORAGE]], comma-separated")
    parser.addoption("--precisions", default="fp32,fp16", help="precisions for the op tests, comma-separated")
    parser.addoption("--full", action="store_true", help="run every case on every back end, not a sample")
    parser.addoption("--op", help="run only the cases that contain this op, such as CONV_2D")
    parser.addoption("--graphs", default="0:300", metavar="FIRST:END", help="seeds of the random graphs")
    parser.addoption("--mutants", default="0:1200", metavar="FIRST:END", help="seeds of the corrupted models")


@pytest.fixture(scope="session", autouse=True)
def disable_cache():
    """Isolates the tests from the user's cache and from each other's plans."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFLARE_CACHE_MB", "0")
        yield


@pytest.fixture
def sample(request):
    """Samples the cases for a back end. The start offset depends on the back end and the precision."""

    def sample_cases(cases, backend, precision):
        if op_name := request.config.getoption("op"):
            selected = [case for case in cases if any(op.name == op_name for op in case.list_ops())]
            return selected or pytest.skip(f"no case here contains {op_name}")
        stride = 1 if request.config.getoption("full") else SAMPLING_STRIDES.get(backend.partition(":")[0], 1)
        return cases[zlib.crc32(f"{backend} {precision}".encode()) % min(stride, len(cases)) :: stride]

    return sample_cases


def pytest_generate_tests(metafunc):
    for fixture, option in (("each_backend", "backends"), ("each_precision", "precisions")):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, metafunc.config.getoption(option).split(","))
    if "each_driver" in metafunc.fixturenames:
        backends = {backend.partition(":")[0] for backend in metafunc.config.getoption("backends").split(",")}
        metafunc.parametrize("each_driver", sorted(backends - {"emulator"}))
