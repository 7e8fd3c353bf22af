"""Random graphs of several ops agree with the oracle. `--graphs FIRST:END` chooses the seeds."""

from harness.compare import check_cases
from harness.random_graphs import generate_random_case
from harness.special_values import SpecialValues


def pytest_generate_tests(metafunc):
    first, end = map(int, metafunc.config.getoption("graphs").split(":"))
    # A long seed range is split into shards, which `pytest -n` runs in parallel.
    step = 80 if metafunc.config.getoption("full") else end - first
    starts = range(first, end, step)
    metafunc.parametrize("seeds", [range(start, min(start + step, end)) for start in starts], ids=map(str, starts))


def test_random_graphs(seeds, each_backend, sample):
    check_cases([generate_random_case(seed) for seed in sample(seeds, each_backend, "fp32")], each_backend)


def test_random_graphs_on_special_values(seeds, each_backend, sample):
    check_cases(
        [generate_random_case(seed) for seed in sample(seeds, each_backend, "fp32")],
        each_backend,
        oracle=SpecialValues(),
    )
