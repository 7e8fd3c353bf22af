"""Images, audio, arrays and labels in common formats are decoded to the correct input values, or are rejected."""

import io
import struct
import zlib

import numpy as np
import pytest
from harness.models import Op, integer, quantized, real
from helpers import BUILD, build_named_model, make_ramp, run_process, set_shape_signature
from PIL import Image, ImageOps
from scipy.io import wavfile

ORIENTATION = 0x0112
RAW_PIXELS = "--mean", "0", "--std", "1"


@pytest.fixture
def run_identity(tmp_path):
    """Runs a model that returns its input, on the file that `save` writes."""

    def run_on_file(spec, save, *flags, signature=None):
        content = build_named_model(Op("RESHAPE", spec, list(spec.shape)))
        if signature:
            content = set_shape_signature(build_named_model(Op("MUL", spec, 1.0)), signature)
        (tmp_path / "m.tflite").write_bytes(content)
        with open(tmp_path / "INPUT.DAT", "wb") as file:
            save(file)
        arguments = "run", "m.tflite", "--backend", "emulator", "--input", "INPUT.DAT", "--output", "out.npz", *flags
        result = run_process(BUILD / "tflare", *arguments, cwd=tmp_path)
        assert result.returncode in (0, 1), result.stderr
        result.values = np.load(tmp_path / "out.npz")["out0"] if result.returncode == 0 else None
        return result

    return run_on_file


def make_gradient(height=48, width=64):
    y, x = np.mgrid[:height, :width]
    return Image.fromarray(np.uint8(np.stack([255 * x / width, 255 * y / height, 128 + 90 * np.sin(x / 9)], 2)))


def decode_with_pillow(contents, height, width):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert("RGB")
    return np.asarray(upright.resize((width, height), Image.Resampling.BILINEAR))[None]


def encode_image(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def encode_with_orientation(file_format, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return encode_image(make_gradient(), file_format, exif=exif)


IMAGE_FILES = {
    **{file_format: encode_image(make_gradient(), file_format) for file_format in ("JPEG", "PNG", "BMP")},
    **{f"{mode} JPEG": encode_image(make_gradient().convert(mode), "JPEG") for mode in ("L", "CMYK")},
    **{f"{mode} PNG": encode_image(make_gradient().convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGBA")},
    **{f"JPEG with orientation {number}": encode_with_orientation("JPEG", number) for number in range(2, 9)},
    "PNG with orientation": encode_with_orientation("PNG", 6),
    "progressive": encode_image(make_gradient(), "JPEG", progressive=True),
    "with a trailer": encode_image(make_gradient(), "JPEG") + b"a motion photo's video",
}


@pytest.mark.parametrize("name", IMAGE_FILES)
def test_image(run_identity, name):
    actual = run_identity(real(1, 13, 17, 3), lambda file: file.write(IMAGE_FILES[name]), *RAW_PIXELS).values
    np.testing.assert_allclose(actual, decode_with_pillow(IMAGE_FILES[name], 13, 17), atol=2)


@pytest.mark.parametrize("size", [(1, 1), (20, 20), (21, 19), (20, 30), (7, 300)])
def test_image_of_any_size(run_identity, size):
    contents = encode_image(Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), "uint8")), "PNG")
    actual = run_identity(real(1, 20, 20, 3), lambda file: file.write(contents), *RAW_PIXELS).values
    np.testing.assert_allclose(actual, decode_with_pillow(contents, 20, 20), atol=1)


@pytest.mark.parametrize("signature", [[-1, -1, -1, 3], [1, 3, -1, -1], [-1, -1, 3]])
def test_input_of_any_size_takes_the_image_as_it_is(run_identity, signature):
    contents = IMAGE_FILES["PNG with orientation"]
    result = run_identity(
        real(*map(abs, signature)), lambda file: file.write(contents), *RAW_PIXELS, signature=signature
    )
    expected = decode_with_pillow(contents, 64, 48)
    expected = expected.transpose(0, 3, 1, 2) if signature[1] == 3 else expected
    np.testing.assert_array_equal(result.values, expected if len(signature) == 4 else expected[0])
    assert "--shape" in result.stderr


def test_16_bit_image(run_identity):
    pixels = np.uint16([[0, 300], [40000, 65535]])
    result = run_identity(real(1, 2, 2, 1), lambda file: Image.fromarray(pixels).save(file, "PNG"), "--std", "255")
    np.testing.assert_allclose(result.values[0, :, :, 0], pixels / 65535, rtol=1e-6)


def encode_png(samples, colour_type, bit_depth, **chunks):
    """Pillow cannot write 16-bit colour. `samples` has the shape [height, width, channels]."""
    height, width, _ = samples.shape
    rows = b"".join(b"\0" + row.astype(f">u{bit_depth // 8}").tobytes() for row in samples)
    header = struct.pack(">IIBBBBB", width, height, bit_depth, colour_type, 0, 0, 0)
    contents = b"\x89PNG\r\n\x1a\n"
    for name, data in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        contents += struct.pack(">I", len(data)) + name.encode() + data
        contents += struct.pack(">I", zlib.crc32(name.encode() + data))
    return contents


def make_transparent_pngs():
    """Returns each file's contents, colours and alpha, the last two from 0 to 1."""
    rng, cases = np.random.default_rng(0), {}
    for bit_depth in (8, 16):
        limit = 2**bit_depth - 1
        for name, colour_type, channel_count in (("grey", 0, 1), ("RGB", 2, 3)):
            samples = rng.integers(0, limit, (6, 6, channel_count + 1), endpoint=True)
            colours, alpha = samples[..., :-1], samples[..., -1:]
            colours[:3, :2] = key = colours[5, 5].copy()
            contents = encode_png(samples, colour_type + 4, bit_depth)
            cases[f"{bit_depth}-bit {name} and alpha"] = contents, colours / limit, alpha / limit
            contents = encode_png(colours, colour_type, bit_depth, tRNS=key.astype(">u2").tobytes())
            cases[f"{bit_depth}-bit {name} and tRNS"] = contents, colours / limit, (colours != key).any(2)[..., None]
    palette, indices = rng.integers(0, 256, (5, 4), "uint8"), rng.integers(0, 5, (6, 6))
    contents = encode_png(indices[..., None], 3, 8, PLTE=palette[:, :3].tobytes(), tRNS=palette[:, 3].tobytes())
    cases["palette and tRNS"] = contents, palette[indices, :3] / 255, palette[indices, 3:] / 255
    return cases


TRANSPARENT_PNGS = make_transparent_pngs()


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("name", TRANSPARENT_PNGS)
def test_transparency_is_composited_over_white_before_resizing(run_identity, name, channel_count):
    contents, colours, alpha = TRANSPARENT_PNGS[name]
    opaque = Image.fromarray(np.uint8(np.broadcast_to(colours * alpha + 1 - alpha, (6, 6, 3)) * 255 + 0.5))
    expected = opaque.convert("RGB" if channel_count == 3 else "L").resize((4, 3), Image.Resampling.BILINEAR)
    actual = run_identity(real(1, 3, 4, channel_count), lambda file: file.write(contents), *RAW_PIXELS).values
    np.testing.assert_allclose(actual[0], np.atleast_3d(expected), atol=2)


def save_small_png(file):
    make_gradient(4, 5).save(file, "PNG")


IMAGENET_INPUT = quantized(1, 4, 5, 3, scale=0.018658, zero=-14)


@pytest.mark.parametrize(
    "spec",
    [real(1, 4, 5, 3), real(1, 4, 5), quantized(1, 4, 5, 3, dtype="int16"), IMAGENET_INPUT],
    ids=["float", "grey float", "int16", "int8 with per-channel means"],
)
def test_unknown_pixel_range_is_rejected_with_the_flags_to_choose_from(run_identity, spec):
    result = run_identity(spec, save_small_png)
    assert result.values is None and "--mean 127.5 --std 127.5 for -1 to 1" in result.stderr


def test_flags_are_quantized_to_the_input(run_identity):
    mean, deviation = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    actual = run_identity(IMAGENET_INPUT, save_small_png, "--mean", *mean, "--std", *deviation).values[0]
    np.testing.assert_allclose(actual, (np.asarray(make_gradient(4, 5)) - mean) / deviation / 0.018658 - 14, atol=0.501)


@pytest.mark.parametrize(("scale", "flags"), [(1 / 255, RAW_PIXELS), (1.0, ("--std", "255"))])
def test_normalization_that_saturates_or_vanishes_is_rejected(run_identity, scale, flags):
    result = run_identity(quantized(1, 4, 5, 3, scale=scale, zero=-128), save_small_png, *flags)
    assert result.values is None and "but input 'x' holds 0 to" in result.stderr


def test_image_for_each_kind_of_input(run_identity):
    pixels = np.asarray(make_gradient(4, 5))

    def load_values(spec, *flags):
        return run_identity(spec, lambda file: make_gradient(4, 5).save(file, "PNG"), *flags).values[0]

    np.testing.assert_array_equal(load_values(quantized(1, 4, 5, 3, dtype="uint8")), pixels)
    np.testing.assert_array_equal(load_values(quantized(1, 4, 5, 3)), pixels.astype(int) - 128)
    planes = load_values(real(1, 3, 4, 5), "--mean", "10,20,30", "--std", "2")
    np.testing.assert_array_equal(planes.transpose(1, 2, 0), (pixels - [10, 20, 30]) / 2)


@pytest.mark.parametrize("name", ["JPEG", "progressive", "PNG", "BMP"])
def test_truncated_image_is_rejected(run_identity, name):
    result = run_identity(
        real(1, 8, 8, 3), lambda file: file.write(IMAGE_FILES[name][: len(IMAGE_FILES[name]) * 9 // 10])
    )
    assert result.values is None and "truncated" in result.stderr


@pytest.mark.parametrize("file_format", ["WEBP", "TIFF", "GIF"])
def test_other_image_is_rejected_with_the_supported_formats(run_identity, file_format):
    assert "JPEG, PNG" in run_identity(real(1, 8, 8, 3), lambda file: make_gradient().save(file, file_format)).stderr


WAVEFORM = np.array([0, 0.5, -0.5, -1, 0.25, 0.75])


@pytest.mark.parametrize(
    "samples",
    [
        np.int16(WAVEFORM * 2**15),
        np.int32(WAVEFORM * 2**31),
        np.uint8(WAVEFORM * 128 + 128),
        np.float32(WAVEFORM),
        np.stack([WAVEFORM * 2, WAVEFORM * 0], 1),
    ],
    ids=["int16", "int32", "uint8", "float32", "stereo float64"],
)
def test_audio(run_identity, samples):
    result = run_identity(real(1, 8), lambda file: wavfile.write(file, 16000, samples))
    assert result.values.tolist() == [[*WAVEFORM, 0, 0]]


@pytest.mark.parametrize("length", [2, 4])
def test_long_audio_runs_in_consecutive_windows(run_identity, length):
    result = run_identity(real(1, length), lambda file: wavfile.write(file, 1000, WAVEFORM))
    expected = np.pad(WAVEFORM, (0, -len(WAVEFORM) % length)).reshape(-1, 1, length)
    assert result.values.tolist() == expected.tolist()
    assert f"window 2 of {len(expected)}, 0.00{length} to 0.00{2 * length} s" in result.stdout


@pytest.mark.parametrize("file_rate", [8000, 22050, 44100, 48000])
def test_audio_is_resampled_without_delay_or_aliasing(run_identity, file_rate):
    time = np.arange(file_rate * 3 // 2) / file_rate
    above_nyquist = 0.4 * np.sin(2 * np.pi * 10000 * time) if file_rate > 20000 else 0
    samples = np.float32(0.5 * np.sin(2 * np.pi * 440 * time) + above_nyquist)
    result = run_identity(real(16000), lambda file: wavfile.write(file, file_rate, samples), "--sample-rate", "16000")
    assert result.values.shape == (2, 16000)
    actual, expected = result.values.ravel(), 0.5 * np.sin(2 * np.pi * 440 * np.arange(24000) / 16000)
    # The filter rings where the tones start and stop.
    np.testing.assert_allclose(actual[300:23700], expected[300:23700], atol=1e-4)
    assert actual[23990:24000].any() and not actual[24000:].any()


def encode_wav(samples, sample_rate=16000):
    wavfile.write(file := io.BytesIO(), sample_rate, np.int16(samples))
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(encode_wav([]), "no samples"), (encode_wav(range(8))[:-4], "12 of 16 bytes"), (encode_wav([1], 3), "from 3 Hz")],
    ids=["empty", "truncated", "invalid rate"],
)
def test_unusable_audio_is_rejected(run_identity, contents, cause):
    result = run_identity(real(8), lambda file: file.write(contents), "--sample-rate", "16000")
    assert result.values is None and cause in result.stderr


def test_audio_written_to_a_pipe_has_no_size(run_identity):
    contents = encode_wav([16384, -8192]).replace(b"data\4\0\0\0", b"data\xff\xff\xff\xff")
    assert run_identity(real(2), lambda file: file.write(contents)).values.tolist() == [0.5, -0.25]


def test_input_of_any_length_takes_the_whole_audio(run_identity):
    result = run_identity(real(1, 1), lambda file: wavfile.write(file, 16000, WAVEFORM), signature=[-1, -1])
    assert result.values.tolist() == [WAVEFORM.tolist()]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(make_ramp(1, 2, 3)),
        make_ramp(1, 2, 3).astype("float64"),
        make_ramp(1, 2, 3).astype(">f4"),
        make_ramp(1, 2, 3).astype("float16"),
        np.asfortranarray(make_ramp(2, 3).astype(">f8")),
    ],
    ids=["Fortran", "float64", "big-endian", "float16", "Fortran big-endian float64 without batch"],
)
def test_array(run_identity, array):
    assert run_identity(real(1, 2, 3), lambda file: np.save(file, array)).values.tolist() == make_ramp(1, 2, 3).tolist()


def test_integers_are_narrowed_only_if_they_fit(run_identity):
    assert run_identity(integer(2), lambda file: np.save(file, np.int64([-5, 7]))).values.tolist() == [-5, 7]
    assert "do not fit the int32" in run_identity(integer(2), lambda file: np.save(file, np.int64([2**31, 7]))).stderr


def test_float_that_overflows_the_input_is_rejected(run_identity):
    assert "1e+300 overflows the float32" in run_identity(real(2), lambda file: np.save(file, [1, 1e300])).stderr


@pytest.mark.parametrize("array", [np.array(["a", "b"]), np.complex64([1, 2]), np.array([None, 1])])
def test_array_of_unsupported_dtype_is_rejected(run_identity, array):
    assert "not real numbers" in run_identity(real(2), lambda file: np.save(file, array)).stderr


@pytest.mark.parametrize(
    "text",
    [
        "café\nsea lion\n7 up\n",
        "\ufeffcafé\r\nsea lion\r\n7 up",
        "café\rsea lion\r7 up\r",
        "\ncafé \n\nsea lion\t\n\n7 up\n\n",
        "0 café\n1  sea lion\n2\t7 up\n",
        "\ufeff2: 7 up\r\n0: café\r\n1: sea lion\r\n",
        "0,café\n1,sea lion\n2,7 up\n",
        '"2","7 up",\n,,\n0,"café",\n1,sea lion,\n',
    ],
)
def test_labels(run_identity, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    result = run_identity(real(1, 3), lambda file: np.save(file, [[0.5, 0.125, 0.75]]), "--labels", "labels.txt")
    assert result.stdout.splitlines()[1:] == ["    0.7500  7 up", "    0.5000  café", "    0.1250  sea lion"]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [("a\nb\nc".encode("utf-16"), "UTF-8"), (b"1 a\n2 b\n3 c", "numbered 1 to 3"), (b"name\na\nb\nc", "4 labels")],
)
def test_labels_that_mismatch_the_classes_are_rejected(run_identity, tmp_path, contents, cause):
    (tmp_path / "labels.txt").write_bytes(contents)
    result = run_identity(real(1, 3), lambda file: np.save(file, make_ramp(1, 3)), "--labels", "labels.txt")
    assert result.values is None and cause in result.stderr
