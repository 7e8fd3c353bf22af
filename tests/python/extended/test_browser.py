"""The page of `tflare profile --html` in Chromium, which runs with no network. Screenshots go to build/browser."""

import html
import json
import re

import numpy as np
import pytest
from harness.models import Op, const, real
from helpers import BUILD, build_named_model, run_checked, set_tensor_names
from PIL import Image

MARKUP = "</td></table><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>&amp; é"
OUTPUT_DIRECTORY = BUILD / "browser"
BAR_COLOUR = 0x2B, 0x6C, 0xB0

# The page runs no script, so a frame around it measures it.
PROBE = """<!doctype html><iframe src="page.html" width="%d" height="700"></iframe><output></output><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(each => each.open = true);
  all("nav a").at(-1).click();
  document.querySelector("output").textContent = JSON.stringify({
    title: page.title,
    injected: all("img, script").length,
    names: all("th + td").map(each => each.innerText),
    bars: all("nav a").map(each => each.getBoundingClientRect().width),
    sources: all("pre").map(each => each.textContent),
    target: page.querySelector(":target h2").innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


def run_chromium(page, profile_directory, *flags):
    """Runs Chromium in a new network namespace, which has only a loopback interface."""
    arguments = (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--allow-file-access-from-files",
        f"--user-data-dir={profile_directory}",
    )
    return run_checked(
        "unshare", "--net", "--map-root-user", "chromium", *arguments, *flags, (OUTPUT_DIRECTORY / page).as_uri()
    ).stdout


@pytest.fixture(scope="module")
def profile_report():
    """Each kernel's time in microseconds, and the output of `inspect --source`."""
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    weights = const(np.random.default_rng(0).normal(size=(64, 64)))
    root = Op("SOFTMAX", Op("BATCH_MATMUL", Op("TANH", real(64, 64)), weights), beta=1.0)
    (OUTPUT_DIRECTORY / "<b>m.tflite").write_bytes(set_tensor_names(build_named_model(root), MARKUP))
    arguments = "<b>m.tflite", "--backend", "opencl", "--no-fusion"
    run_checked(
        BUILD / "tflare", "profile", *arguments, "--html", "page.html", "--trace", "trace.json", cwd=OUTPUT_DIRECTORY
    )
    events = json.loads((OUTPUT_DIRECTORY / "trace.json").read_text())["traceEvents"]
    listing = run_checked(BUILD / "tflare", "inspect", *arguments, "--source", cwd=OUTPUT_DIRECTORY).stdout
    return np.array([event["dur"] for event in events if event["ph"] == "X"]), listing


@pytest.mark.parametrize("width", [1200, 400])
def test_page_shows_names_as_text_and_kernels_to_scale(profile_report, width, tmp_path):
    times, listing = profile_report
    (OUTPUT_DIRECTORY / "probe.html").write_text(PROBE % width)
    dom = run_chromium("probe.html", tmp_path, "--dump-dom")
    measurements = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))
    assert (measurements["title"], measurements["injected"], measurements["overflow"]) == ("<b>m.tflite", 0, 0)
    assert len(measurements["names"]) >= 5 and set(measurements["names"]) == {MARKUP}
    assert measurements["target"] == f"Kernel {len(times) - 1}"
    assert sum(measurements["bars"]) > 0.8 * width
    np.testing.assert_allclose(measurements["bars"], times / times.sum() * sum(measurements["bars"]), atol=1)
    assert len(measurements["sources"]) == len(times) and all(source in listing for source in measurements["sources"])


def test_timeline_is_rendered(profile_report, tmp_path):
    run_chromium("page.html", tmp_path, "--window-size=1200,800", f"--screenshot={OUTPUT_DIRECTORY}/page.png")
    is_bar = (np.asarray(Image.open(OUTPUT_DIRECTORY / "page.png").convert("RGB")) == BAR_COLOUR).all(2)
    assert (is_bar.sum(1) > 1000).sum() > 20
