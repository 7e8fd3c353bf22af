"""Reading .litertlm and LLM .task files, through `tflare inspect`."""

import re
import struct
import zipfile
import zlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from harness import containers
from harness.containers import FULL_METADATA, Section, encode_field, write_litertlm, write_llm_task, write_sections
from harness.models import Op, pack_model, real
from helpers import BUILD, build_named_model, run_checked, run_process

MODEL = build_named_model(Op("NEG", real(1, 8)), decode=[Op("NEG", real(1, 1))])
MODEL_SECTION = Section(containers.TFLITE, MODEL, "prefill_decode")
SIGNATURE_LINES = ["signature  main: (x [1, 8]) -> (out0 [])", "signature  decode: (x [1, 1]) -> (out0 [])"]
METADATA_LINES = [
    "start      [2]",
    r'stop       "<end>\n", [1, 300]',
    "suppressed [7, 70000]",
    "sampling   temperature 0.5, top-k 40, top-p 0.75, seed 3",
    "context    1280 tokens",
    "template   Jinja, 14 bytes",
    'affixes    user: "<user>", "</user>"',
    'affixes    model: "<model>", ""',
    'affixes    system: "", "</system>"',
]


@pytest.fixture
def path(tmp_path):
    """Has no extension, because the format is detected from the contents."""
    return tmp_path / "container"


def inspect_file(path):
    return run_checked(BUILD / "tflare", "inspect", path).stdout.splitlines()


def get_error(path, command="inspect"):
    result = run_process(BUILD / "tflare", command, path)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and str(path) in result.stderr, result.stderr
    return result.stderr


def test_litertlm(path):
    metadata = containers.encode_metadata(**FULL_METADATA)
    tokenizer = containers.compress_tokenizer_json(" " * 1000)
    write_litertlm(path, MODEL, tokenizer_json=" " * 1000, metadata=FULL_METADATA, extra_models={"embedder": b"unread"})
    assert inspect_file(path) == [
        f"section    llm_metadata: {len(metadata)} bytes at offset 16384",
        f"section    tokenizer_json: {len(tokenizer)} bytes at offset 32768",
        f"section    tflite prefill_decode: {len(MODEL)} bytes at offset 49152",
        "section    tflite embedder: 6 bytes at offset 65536",
        "tokenizer  Hugging Face, 1000 bytes",
        *METADATA_LINES,
        *SIGNATURE_LINES,
    ]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("prefix_bytes", [0, 1, 4])
def test_task(path, compression, prefix_bytes):
    write_llm_task(path, MODEL, sentencepiece=b"pieces", metadata=FULL_METADATA, compression=compression)
    path.write_bytes(bytes(prefix_bytes) + path.read_bytes())
    lines = inspect_file(path)
    assert [line.split(":")[0] for line in lines[:3]] == [
        f"section    {name}" for name in ("tflite prefill_decode", "sentencepiece", "llm_metadata")
    ]
    assert lines[0].endswith(f"at offset {52 + prefix_bytes}")
    assert lines[3:] == ["tokenizer  SentencePiece, 6 bytes", *METADATA_LINES, *SIGNATURE_LINES]


def test_task_with_mediapipe_metadata(path):
    assert inspect_file(write_llm_task(path, MODEL, metadata=containers.MEDIAPIPE_METADATA))[3:-2] == [
        'start      "<bos>"',
        'stop       "<eos>", "<end>"',
        "sampling   greedy",
        'affixes    user: "<user>", "<model>"',
        'affixes    system: "<system>", ""',
    ]


def test_optional_and_unknown_sections(path):
    sections = [
        Section(200, b"?"),
        Section(containers.SENTENCEPIECE, b"pieces", "text_encoder"),
        Section(containers.TFLITE, MODEL),
    ]
    assert inspect_file(write_sections(path, sections, version=(1, 99, 0))) == [
        "section    200: 1 bytes at offset 16384",
        "section    sentencepiece text_encoder: 6 bytes at offset 32768",
        f"section    tflite prefill_decode: {len(MODEL)} bytes at offset 49152",
        "tokenizer  none",
        "sampling   greedy",
        *SIGNATURE_LINES,
    ]


def test_numbered_tensors_are_grouped(path):
    model = schema.ModelT.InitFromPackedBuf(build_named_model(decode=[Op("ADD_N", real(2), real(2), real(2))]))
    for port, name in zip(model.signatureDefs[1].inputs, ["cache_9", "mask", "cache_10"], strict=True):
        port.name = name
    lines = inspect_file(write_litertlm(path, pack_model(model)))
    assert lines[-1] == "signature  decode: (2 x cache_* [2], mask [2]) -> (out0 [])"


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        ({"type": "greedy", "temperature": 1.0, "top_k": 5}, "greedy"),
        ({"type": "top_k", "temperature": 1.0, "top_k": 5, "top_p": 0.5}, "temperature 1, top-k 5, top-p 1, seed 0"),
        ({"type": "top_p", "temperature": 2.0, "top_p": 0.0}, "temperature 2, top-k 0, top-p 1, seed 0"),
    ],
)
def test_sampler_types(path, sampling, expected):
    assert f"sampling   {expected}" in inspect_file(write_litertlm(path, MODEL, metadata={"sampling": sampling}))


def test_protobuf_encodings(path):
    """Ids that are not packed, an empty stop sequence, a start token of -1 and an unknown field."""
    unpacked_ids = encode_field(1, encode_field(1, 5) + encode_field(1, 6))
    fields = [(1, containers.encode_tokens([-1])), (2, unpacked_ids), (2, b""), (99, 1.5)]
    metadata = Section(containers.LLM_METADATA, b"".join(encode_field(*field) for field in fields))
    lines = inspect_file(write_sections(path, [metadata, MODEL_SECTION]))
    assert lines[3:-2] == ["stop       [5, 6]", "sampling   greedy"]


@pytest.mark.parametrize("offset", [2**31, 2**36])
def test_section_at_a_large_offset(path, offset):
    """The file is sparse. Reading it instead of mapping it would exceed the limit on allocated memory."""
    write_sections(path, [Section(containers.TFLITE, MODEL, "prefill_decode", offset)])
    command = "prlimit", f"--data={2**30}", BUILD / "tflare"
    lines = run_checked(*command, "inspect", path).stdout.splitlines()
    error = run_process(*command, "run", path).stderr
    path.unlink()
    assert lines[0].endswith(f"at offset {offset}") and lines[-2:] == SIGNATURE_LINES
    assert "tflare generate" in error


@pytest.mark.parametrize("write_container", [write_litertlm, write_llm_task])
def test_other_commands_refer_to_generate(path, write_container):
    assert "run it with `tflare generate`, or load it as a LanguageModel" in get_error(
        write_container(path, MODEL), "run"
    )


def test_task_member_loads_as_a_model(path):
    write_llm_task(path, MODEL)
    run_checked(BUILD / "tflare", "inspect", f"{path}:TF_LITE_PREFILL_DECODE", "--backend", "emulator")


def make_metadata_section(**metadata):
    return Section(containers.LLM_METADATA, containers.encode_metadata(**metadata))


def make_tokenizer_section(declared_size, stream):
    return Section(containers.TOKENIZER_JSON, struct.pack("<Q", declared_size) + stream)


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        (Section(containers.WEIGHTS, b"1234", "prefill_decode"), "prefill_decode model: its weights are in a separate"),
        (Section(containers.TFLITE, b"not a model"), "prefill_decode model: not a TensorFlow Lite model"),
        (Section(containers.LLM_METADATA, b"\x0a\x7f"), "metadata (2 bytes) is not a valid protobuf message"),
        (make_metadata_section(sampling={"type": 9}), "sampler type 9"),
        (make_metadata_section(sampling={"temperature": float("nan")}), "temperature=nan"),
        (make_metadata_section(sampling={"temperature": 1.0, "top_p": 1.5}), "top_p=1.5"),
        (make_metadata_section(sampling={"temperature": 1.0, "top_k": -2}), "top_k=-2"),
        (make_metadata_section(stop_tokens=[[3, -4]]), "token_id=-4"),
        (make_metadata_section(max_tokens=-1), "max_tokens=-1"),
        (Section(containers.TOKENIZER_JSON, b"{}"), "has 2 bytes; expected at least 8"),
        (make_tokenizer_section(2**40, b""), f"declares {2**40} uncompressed bytes; expected at most {2**28}"),
        (make_tokenizer_section(3, zlib.compress(b"{}")), "does not inflate to its declared 3 bytes: it has 2"),
        (make_tokenizer_section(1, zlib.compress(b"{}")), "does not inflate to its declared 1 bytes"),
        (make_tokenizer_section(0, zlib.compress(b"{}")), "does not inflate to its declared 0 bytes"),
        (make_tokenizer_section(2, b"{}"), "zlib reports a data error"),
    ],
)
def test_invalid_section(path, section, expected):
    assert expected in get_error(write_sections(path, [section, MODEL_SECTION]))


def test_missing_model(path):
    write_sections(path, [Section(containers.TFLITE, MODEL, "embedder")])
    assert "no tflite section has the role prefill_decode" in get_error(path)


def test_unsupported_major_version(path):
    assert "version 2.1.0; expected major version 1" in get_error(write_litertlm(path, MODEL, version=(2, 1, 0)))


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (20, "it has 20 bytes; expected at least 32"),
        (40, r"its header ends at offset \d+; expected a value in \(32, 40\]"),
        (16400, rf"section 0 \(tflite\) spans offsets 16384 to {16384 + len(MODEL)}, in a file of 16400 bytes"),
    ],
)
def test_truncated_litertlm(path, size, expected):
    path.write_bytes(write_litertlm(path, MODEL).read_bytes()[:size])
    assert re.search(f"truncated.*{expected}", get_error(path))


def test_task_member_exceeds_the_archive(path):
    contents = write_llm_task(path, MODEL).read_bytes()
    sizes = struct.pack("<II", len(MODEL), len(MODEL))
    path.write_bytes(contents.replace(sizes, struct.pack("<II", 10**6, 10**6)))
    assert "'TF_LITE_PREFILL_DECODE' has 1000000 bytes at offset 52" in get_error(path)


@pytest.mark.parametrize("kind", ["litertlm", "stored", "deflated"])
def test_seeded_corruption(path, kind):
    if kind == "litertlm":
        write_litertlm(path, MODEL, tokenizer_json="{}", metadata=FULL_METADATA, alignment=4)
    else:
        compression = zipfile.ZIP_STORED if kind == "stored" else zipfile.ZIP_DEFLATED
        write_llm_task(path, MODEL, sentencepiece=b"pieces", metadata=FULL_METADATA, compression=compression)
    intact = np.fromfile(path, "uint8")
    rng = np.random.default_rng(0)
    statuses = set()
    for seed in range(120):
        data = intact[: rng.integers(1, intact.size)].copy() if seed % 8 == 0 else intact.copy()
        data[rng.integers(data.size, size=2)] = rng.choice([0, 255, rng.integers(256)], 2)
        data.tofile(path)
        result = run_process(BUILD / "tflare", "inspect", path, "--backend", "emulator", errors="replace")
        assert result.returncode in (0, 1) and "internal error" not in result.stderr, (seed, result.stderr)
        assert result.stderr.count("\n") == result.returncode, (seed, result.stderr)
        statuses.add(result.returncode)
    assert statuses == {0, 1}
