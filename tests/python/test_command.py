"""The tflare command: its subcommands, its flags and its errors."""

import json
import re
import sys
import zipfile

import numpy as np
import pytest
from harness.models import Op, real
from helpers import (
    BUILD,
    DATA,
    build_accumulator,
    build_affine,
    build_named_model,
    make_ramp,
    requires_no_gpu,
    requires_test_data,
    run_checked,
    run_process,
    set_shape_signature,
)
from PIL import Image
from scipy.io import wavfile

TFLARE = BUILD / "tflare"
EMULATOR = "--backend", "emulator"
IMAGE_FLAGS = *EMULATOR, "--std", "255"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = real(1, 3), real(1, 3)
    (tmp_path / "pair.tflite").write_bytes(build_named_model(Op("SUB", x, y), Op("MUL", x, y), dynamic_batch=True))
    (tmp_path / "one.tflite").write_bytes(build_named_model(build_affine(1, 3), other=[Op("NEG", real(1, 3))]))
    np.save("a.npy", make_ramp(1, 3))
    np.save("b.npy", make_ramp(1, 3) * 10 + 5)
    return tmp_path


def run_for_outputs(*arguments):
    run_checked(TFLARE, *arguments, *EMULATOR, "--output", "out.npz")
    return {name: array.tolist() for name, array in np.load("out.npz").items()}


def test_devices_lists_each_backend_or_its_requirements():
    lines = run_checked(TFLARE, "devices", env={"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": ""}).stdout
    rows = {line.split()[0]: line for line in lines.splitlines()}
    assert list(rows) == ["cuda", "vulkan", "opencl", "gles", "emulator"]
    assert "install ocl-icd-libopencl1" in rows["opencl"]


@pytest.mark.parametrize("inputs", ["a.npy b.npy", "a.npy --input b.npy", "y=b.npy x=a.npy", "b.npy x=a.npy"])
def test_inputs_go_in_order_or_by_name(inputs):
    actual = run_for_outputs("run", "pair.tflite", "--input", *inputs.split())
    assert list(actual.items()) == [("out0", [[-5, -14, -23]]), ("out1", [[0, 15, 50]])]


def test_dynamic_dimension_follows_the_input_file():
    np.save("a.npy", make_ramp(2, 3))
    assert run_for_outputs("run", "pair.tflite", "--input", "a.npy", "a.npy")["out1"] == [[0, 1, 4], [9, 16, 25]]


def test_shape_resizes_a_fixed_axis():
    np.save("a.npy", make_ramp(2, 1))
    assert run_for_outputs("run", "one.tflite", "--input", "a.npy", "--shape", "2,1") == {"out0": [[1], [3]]}


def test_signature():
    assert run_for_outputs("run", "one.tflite", "--input", "a.npy", "--signature", "other") == {"out0": [[0, -1, -2]]}


def test_member_of_a_bundle():
    with zipfile.ZipFile("both.task", "w") as bundle:
        bundle.write("one.tflite")
    assert run_for_outputs("run", "both.task:one.tflite", "--input", "a.npy") == {"out0": [[1, 3, 5]]}
    assert "one.tflite" in run_process(TFLARE, "run", "both.task").stderr


@requires_no_gpu
def test_auto_reports_in_one_line_that_it_uses_the_cpu():
    result = run_checked(TFLARE, "run", "one.tflite", "--input", "a.npy")
    assert result.stdout == "out0: float32 [1, 3]\n  1, 3, 5\n"
    assert ["CPU" in line for line in result.stderr.splitlines()] == [True]


def test_bench_reports_each_figure_and_keeps_the_timed_outputs():
    arguments = "bench", "one.tflite", "--seconds", "0", "--json"
    report = json.loads(run_checked(TFLARE, *arguments, *EMULATOR, "--output", "random.npz").stdout)
    assert all(report[key] > 0 for key in ("stream_us", "latency_us", "host_us", "load_ms"))
    assert report["context_ms"] >= 0 and "emulator" in report["device"]
    assert (report["kernels"], report["intermediate_bytes"] < 1024) == (1, True)
    assert (np.load("random.npz")["out0"] > 1).all()
    assert run_for_outputs(*arguments, "--input", "a.npy") == {"out0": [[1, 3, 5]]}


def test_unknown_command_lists_the_others():
    result = run_process(TFLARE, "one.tflite")
    assert result.returncode == 2 and "the commands are devices, run," in result.stderr


def test_scaling_an_array_is_reported_to_have_no_effect():
    assert "no effect" in run_checked(TFLARE, "run", "one.tflite", "--input", "a.npy", "--mean", "1", *EMULATOR).stderr


@pytest.mark.parametrize("arguments", ["inspect", "bench --seconds 0"])
def test_input_with_unsized_dynamic_dimensions_is_reported(directory, arguments):
    (directory / "m.tflite").write_bytes(set_shape_signature(build_named_model(build_affine(1, 1)), [-1, -1]))
    assert "--shape" in run_checked(TFLARE, *arguments.split(), "m.tflite", *EMULATOR).stderr
    assert not run_checked(TFLARE, *arguments.split(), "m.tflite", "--shape", "1,5", *EMULATOR).stderr
    assert not run_checked(TFLARE, *arguments.split(), "pair.tflite", *EMULATOR).stderr


def test_inspect():
    text = run_checked(TFLARE, "inspect", "pair.tflite", *EMULATOR).stdout
    assert "x: float32 [-1, 3]" in text and "2 ops in" in text


def test_inspect_prints_the_resized_shapes(directory):
    (directory / "m.tflite").write_bytes(build_named_model(Op("SUM", real(1, 3, 2), [1]), dynamic_batch=True))
    lines = run_checked(TFLARE, "inspect", "m.tflite", "--shape", "4,5,6", *EMULATOR).stdout.splitlines()
    assert lines[:2] == ["input      x: float32 [4, 5, 6]", "output     out0: float32 [4, 6]"]


def test_variables_carry_over_between_audio_windows(directory):
    (directory / "m.tflite").write_bytes(build_named_model(*build_accumulator()))
    wavfile.write("a.wav", 16000, np.float32([1, 2, 3, 4, 5]) / 8)
    assert run_for_outputs("run", "m.tflite", "--input", "a.wav") == {
        "out0": (np.array([[1, 2], [4, 6], [9, 6]]) / 8).tolist()
    }


def test_check():
    arguments = TFLARE, "check", "one.tflite", *EMULATOR, "--python", sys.executable
    assert run_checked(*arguments).stdout.startswith("ok")


@pytest.mark.parametrize(
    ("settings", "flags", "precision"),
    [
        ("{}", "", "fp32"),
        ('{"gpu_settings": {"is_precision_loss_allowed": true}, "cpu_settings": {"num_threads": 2}}', "", "fp16"),
        ('\ufeff{\r\n\r\n"gpu_settings": {"inference_priority1": "GPU_PRIORITY_MIN_LATENCY"}\r\n}\r\n', "", "fp16"),
        ('{"gpu_settings": {"is_precision_loss_allowed": true}}', "--precision fp32", "fp32"),
    ],
)
def test_settings_file(directory, settings, flags, precision):
    (directory / "s.json").write_bytes(settings.encode())
    arguments = "bench", "one.tflite", "--seconds", "0", "--json", "--settings", "s.json", *flags.split()
    assert json.loads(run_checked(TFLARE, *arguments, *EMULATOR).stdout)["precision"] == precision


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tflite --input a.npy", "missing.tflite: No such file"),
        ("truncated.tflite --input a.npy", "truncated.tflite"),
        ("a.npy --input a.npy", "not a TensorFlow Lite model"),
        ("empty --input a.npy", "not a TensorFlow Lite model"),
        ("custom.tflite --input a.npy", "Mystery"),
        ("one.tflite", "no --input is given for 'x'"),
        ("one.tflite --input missing.npy", "missing.npy: No such file"),
        ("one.tflite --input wide.npy", "[1, 4], but input 'x' takes [1, 3]"),
        ("one.tflite --input integers.npy", "int32, but input 'x' takes float32"),
        ("one.tflite --input truncated.npy", "truncated.npy: it is truncated"),
        ("one.tflite --input empty", "not a .npy array"),
        ("one.tflite --input a.npy b.npy", "the model has 1 input"),
        ("one.tflite --input w=a.npy", "no input 'w'; expected one of x"),
        ("one.tflite --input a.npy --signature third", "no signature 'third'; expected one of main, other"),
        ("one.tflite --input a.npy --shape 1,-3", "negative"),
        ("one.tflite --input a.npy --precision int8", "fp32 or fp16"),
        ("one.tflite --input a.npy --device 7", "no device 7"),
        ("one.tflite --input a.npy --labels two.txt", "2 labels, but the model's outputs have 3 classes"),
        ("one.tflite --input a.npy --settings typo.json", "gpu_setings"),
        ("one.tflite --input a.npy --draw out.png", "image"),
        ("one.tflite --input a.npy --draw out.jpg", ".png"),
        ("one.tflite --input a.npy --sample-rate 8000", "no input is WAV audio"),
        ("one.tflite --input a.npy --threshold nan", "--threshold is nan"),
        ("one.tflite --input a.npy --fast", "--fast"),
        ("one.tflite --input /dev/null", "not a file"),
        ("one.tflite a.npy", "`tflare run MODEL --input FILE`"),
        ("--input a.npy one.tflite", "`tflare run MODEL --input FILE`"),
    ],
)
def test_error_is_one_line_and_keeps_the_output_file(directory, arguments, cause):
    (directory / "truncated.tflite").write_bytes((directory / "one.tflite").read_bytes()[:200])
    (directory / "truncated.npy").write_bytes((directory / "a.npy").read_bytes()[:-1])
    (directory / "custom.tflite").write_bytes(build_named_model(Op("Mystery", real(1, 3))))
    np.save("wide.npy", make_ramp(1, 4))
    np.save("integers.npy", make_ramp(1, 3).astype("int32"))
    for name, text in {"empty": "", "two.txt": "a\nb\n", "typo.json": '{"gpu_setings": {}}', "out.npz": "old"}.items():
        (directory / name).write_text(text)
    before = sorted(directory.iterdir())

    result = run_process(TFLARE, "run", *arguments.split(), *EMULATOR, "--output", "out.npz")
    assert result.returncode in (1, 2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr
    assert ((directory / "out.npz").read_text(), sorted(directory.iterdir())) == ("old", before)


@pytest.mark.parametrize(
    "arguments",
    [
        "run one.tflite --input a.npy --output one.tflite",
        "run one.tflite --input x=a.npy --output ./a.npy",
        "run one.tflite --input image.png --draw link.png",
        "run one.tflite --input a.npy --labels b.npy --output b.npy",
        "bench b.npy:one.tflite --output b.npy",
        "profile one.tflite --trace new --html new",
        "tune one.tflite --samples one.tflite",
    ],
)
def test_output_never_replaces_another_of_the_files(directory, arguments):
    Image.new("RGB", (4, 4)).save("image.png")
    (directory / "link.png").symlink_to("image.png")
    before = {path: path.read_bytes() for path in directory.iterdir()}
    result = run_process(TFLARE, *arguments.split(), *EMULATOR)
    assert result.returncode == 1 and "would overwrite" in result.stderr
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


def test_scores_without_labels_give_the_top_class(directory):
    (directory / "m.tflite").write_bytes(build_named_model(build_affine(1, 12)))
    np.save("a.npy", np.eye(12)[7])
    assert run_checked(TFLARE, "run", "m.tflite", "--input", "a.npy", *EMULATOR).stdout.endswith("max 3 at 7\n")


def run_and_draw(content, *flags):
    """Returns a black image of 200 rows and 400 columns after --draw, and the standard output."""
    with open("m.tflite", "wb") as file:
        file.write(content)
    Image.new("RGB", (400, 200)).save("black.png")
    result = run_checked(TFLARE, "run", "m.tflite", "--input", "black.png", "--draw", "out.png", *IMAGE_FLAGS, *flags)
    return np.asarray(Image.open("out.png")), result.stdout


def make_constant_of_image(values):
    return Op("ADD", Op("SUM", real(1, 2, 2, 3), [0, 1, 2, 3]), np.float32(values))


def make_detector(classes_per_box=1):
    options = {f"{axis}_scale": 1.0 for axis in "xyhw"} | {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= {"max_detections": 2, "max_classes_per_detection": classes_per_box, "num_classes": 2}
    anchors = [[0.5, 0.25, 0.5, 0.25], [0.5, 0.75, 0.2, 0.2]]
    scores = make_constant_of_image([[[0, 0.9], [0.3, 0]]])
    op = Op("TFLite_Detection_PostProcess", np.zeros((1, 2, 4)), scores, anchors, count=4, custom=options)
    return build_named_model(op)


def test_draw_boxes(directory):
    (directory / "names.txt").write_text("cat\n\n<Hund & Größe>\n")
    image, text = run_and_draw(make_detector(), "--labels", "names.txt")
    assert text.splitlines()[1:] == ["    0.9000  <Hund & Größe>  [0.125, 0.250, 0.375, 0.750]"]
    assert image.shape == (200, 400, 3)
    assert np.flatnonzero(image[100].any(1)).tolist() == [50, 51, 148, 149]
    assert np.flatnonzero(image[70:, 100].any(1)).tolist() == [78, 79]
    assert "cat" in run_and_draw(make_detector(), "--labels", "names.txt", "--threshold", "0.2")[1]


def test_detector_reports_every_class_of_every_box():
    lines = run_and_draw(make_detector(classes_per_box=3), "--threshold", "0")[1].splitlines()[1:]
    rows = [(float(line.split()[0]), int(line.split()[2])) for line in lines]
    assert rows == [(0.9, 1), (0.3, 0), (0, 0), (0, 1)]


def make_argmax(scores, axis):
    return Op("ARG_MAX", scores, axis, out=real(dtype="int32"), output_type=2)


def make_classifiers():
    """Returns models with 2 classes, of which class 1 wins, by the form of their outputs."""
    scores = make_constant_of_image([[0, 1]])
    channels_last = make_constant_of_image(np.zeros((1, 4, 4, 2)) + np.array([0, 1]))
    channels_first = Op("TRANSPOSE", channels_last, [0, 3, 1, 2])
    return {
        "detector": make_detector(),
        "index": build_named_model(make_argmax(scores, 1)),
        "top-k indices": build_named_model(Op("TOPK_V2", scores, 1, out=[real(), real(dtype="int32")])[1]),
        "scores and other integers": build_named_model(scores, Op("CAST", scores, out=real(dtype="int32"))),
        "mask of scores": build_named_model(channels_last),
        "mask of channels-first scores": build_named_model(channels_first),
        "mask of indices": build_named_model(Op("CAST", make_argmax(channels_first, -3), out=real(dtype="uint8"))),
    }


CLASSIFIERS = make_classifiers()


def run_with_labels(directory, content, labels):
    (directory / "m.tflite").write_bytes(content)
    (directory / "names.txt").write_text("\n".join(labels))
    Image.new("RGB", (2, 2)).save("black.png")
    return run_process(TFLARE, "run", "m.tflite", "--input", "black.png", "--labels", "names.txt", *IMAGE_FLAGS)


@pytest.mark.parametrize("form", CLASSIFIERS)
def test_labels_are_counted(directory, form):
    result = run_with_labels(directory, CLASSIFIERS[form], ["cat", "dog"])
    assert result.returncode == 0 and re.findall("cat|dog", result.stdout)[0] == "dog"
    for labels in (["cat"], ["???", "cat", "dog"], list("abcd")):
        result = run_with_labels(directory, CLASSIFIERS[form], labels)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{len(labels)} labels, but the model's outputs have 2 classes" in result.stderr


def test_index_of_unknown_origin_must_have_a_label(directory):
    content = build_named_model(Op("CAST", make_constant_of_image([2]), out=real(dtype="int32")))
    assert run_with_labels(directory, content, ["cat", "dog", "fox"]).stdout.endswith("  fox\n")
    assert "holds class 2, but --labels ends at class 1" in run_with_labels(directory, content, ["cat", "dog"]).stderr


def test_nan_scores_are_not_ranked(directory):
    content = build_named_model(make_constant_of_image([[np.nan, *range(11)]]))
    assert run_with_labels(directory, content, list("abcdefghijkl")).stdout.endswith("1 of 12 values are NaN\n")


def test_large_integers_are_printed_exactly(directory):
    (directory / "m.tflite").write_bytes(build_named_model(Op("NEG", real(1, dtype="int32"))))
    np.save("a.npy", [123456789])
    assert run_checked(TFLARE, "run", "m.tflite", "--input", "a.npy", *EMULATOR).stdout.endswith("  -123456789\n")


@pytest.mark.parametrize("form", ["scores", "indices", "probability", "logit"])
def test_draw_mask(form):
    corner = np.array([[0, 0], [0, 1]])[None, :, :, None]
    values = {"probability": corner * 0.5 + 0.2, "logit": corner * 3.3 - 3}.get(form)
    root = make_constant_of_image(np.concatenate([1 - corner, corner], 3) if values is None else values)
    if form == "indices":
        root = make_argmax(root, 3)
    tinted = run_and_draw(build_named_model(root))[0].any(2)
    assert tinted[100:, 200:].all() and not tinted[20:100].any() and not tinted[100:, :200].any()


@requires_test_data
@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [("mobilenet_v1_025_224_fp32", "grace_hopper", "military uniform"), ("ssd_mobilenet_v1_coco_uint8", "cat", "cat")],
)
def test_published_model_classifies_an_image(name, image, expected):
    arguments = "run", DATA / f"corpus/{name}.tflite", "--input", DATA / f"images/{image}.jpg", "--backend", "gles"
    assert f"  {expected}" in run_checked(TFLARE, *arguments).stdout


@requires_test_data
def test_published_audio_model_is_resampled_to_its_metadata_and_windowed():
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(42000) / 44100)
    wavfile.write("a.wav", 44100, np.float32(np.concatenate([np.zeros(43500), tone])))
    arguments = "run", DATA / "corpus/yamnet_audio_classifier.tflite", "--input", "a.wav", "--backend", "gles"
    first, second = run_checked(TFLARE, *arguments).stdout.split("window 2 of 2, 0.975 to 1.950 s")
    assert "Silence" in first.splitlines()[2] and "Sine wave" in second
