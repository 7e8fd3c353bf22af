"""Writers of language model containers: .litertlm files and LLM .task files.

`metadata` is a dict with the fields of tflare::LlmMetadata. A token sequence is a str or a list of ids, `sampling` is a
dict with the fields of tflare::Sampling and an optional `type`, and affixes are a dict of `prefix` and `suffix`.
"""

import dataclasses
import struct
import zipfile
import zlib

import flatbuffers

BLOB, TFLITE, SENTENCEPIECE, LLM_METADATA, TOKENIZER_JSON, WEIGHTS, EXECUTOR_METADATA = 1, 3, 4, 5, 6, 7, 9
SAMPLER_TYPES = {"top_k": 1, "top_p": 2, "greedy": 3}
SECTION_ALIGNMENT = 16384
HEADER_OFFSET = 32
STRING_VALUE_TAG = 9


@dataclasses.dataclass
class Section:
    type: int
    contents: bytes
    role: str | None = None
    # By default, the next aligned offset. The gap before a section is a hole in the file.
    offset: int | None = None


def encode_varint(value):
    value &= 2**64 - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def encode_field(number, value):
    """Encodes a protobuf field: an int as a varint, a float in 32 bits, text or bytes with a length. Omits None."""
    if value is None:
        return b""
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    if isinstance(value, float):
        return encode_varint(number << 3 | 5) + struct.pack("<f", value)
    contents = to_bytes(value)
    return encode_varint(number << 3 | 2) + encode_varint(len(contents)) + contents


def to_bytes(value):
    return value.encode() if isinstance(value, str) else bytes(value)


def encode_ids(ids):
    return encode_field(1, b"".join(encode_varint(int(token_id)) for token_id in ids))


def encode_tokens(tokens):
    return encode_field(2, tokens) if isinstance(tokens, str) else encode_field(1, encode_ids(tokens))


def encode_sampling(*, type=None, temperature=0.0, top_k=0, top_p=1.0, seed=0):
    sampler_type = type or ("top_p" if temperature else "greedy")
    values = (SAMPLER_TYPES.get(sampler_type, sampler_type), top_k, float(top_p), float(temperature), seed)
    # As in proto3, a zero is omitted.
    return b"".join(encode_field(number, value or None) for number, value in enumerate(values, 1))


def encode_affixes(*, prefix=None, suffix=None):
    return encode_field(1, prefix) + encode_field(2, suffix)


def encode_metadata(
    *,
    start_token=None,
    stop_tokens=(),
    suppressed_ids=(),
    sampling=None,
    max_tokens=None,
    chat_template=None,
    user_affixes=None,
    model_affixes=None,
    system_affixes=None,
):
    roles = enumerate((user_affixes, model_affixes, system_affixes), 1)
    affixes = b"".join(encode_field(number, encode_affixes(**fields)) for number, fields in roles if fields)
    fields = [
        (1, encode_tokens(start_token) if start_token else None),
        *((2, encode_tokens(tokens)) for tokens in stop_tokens),
        (3, affixes or None),
        (4, None if sampling is None else encode_sampling(**sampling)),
        (5, max_tokens),
        (7, chat_template),
        (9, encode_ids(suppressed_ids) if suppressed_ids else None),
    ]
    return b"".join(encode_field(number, value) for number, value in fields)


FULL_METADATA = {
    "start_token": [2],
    "stop_tokens": ["<end>\n", [1, 300]],
    "suppressed_ids": [7, 70000],
    "sampling": {"temperature": 0.5, "top_k": 40, "top_p": 0.75, "seed": 3},
    "max_tokens": 1280,
    "chat_template": "{{ messages }}",
    "user_affixes": {"prefix": "<user>", "suffix": "</user>"},
    "model_affixes": {"prefix": "<model>"},
    "system_affixes": {"suffix": "</system>"},
}
# An LlmParameters message, which MediaPipe's bundler writes to a .task file instead of LlmMetadata.
MEDIAPIPE_METADATA = b"".join(
    [
        encode_field(5, "<eos>"),
        encode_field(5, "<end>"),
        encode_field(6, "<bos>"),
        encode_field(7, b"\x01"),
        encode_field(8, encode_field(2, "<user>") + encode_field(3, "<model>")),
        encode_field(17, encode_field(3, encode_field(2, "<system>"))),
    ]
)


def compress_tokenizer_json(tokenizer_json):
    contents = to_bytes(tokenizer_json)
    return struct.pack("<Q", len(contents)) + zlib.compress(contents)


def build_table_vector(builder, tables):
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return builder.EndVector()


def build_table(builder, *children):
    builder.StartObject(len(children))
    for field, child in enumerate(children):
        builder.PrependUOffsetTRelativeSlot(field, child, 0)
    return builder.EndObject()


def build_string_pair(builder, key, value):
    key_string, value_table = builder.CreateString(key), build_table(builder, builder.CreateString(value))
    builder.StartObject(3)
    builder.PrependUOffsetTRelativeSlot(0, key_string, 0)
    builder.PrependUint8Slot(1, STRING_VALUE_TAG, 0)
    builder.PrependUOffsetTRelativeSlot(2, value_table, 0)
    return builder.EndObject()


def build_header(sections, offsets):
    builder = flatbuffers.Builder()
    tables = []
    for section, offset in zip(sections, offsets, strict=True):
        pairs = [build_string_pair(builder, "model_type", f"tf_lite_{section.role}")] if section.role else []
        pair_vector = build_table_vector(builder, pairs)
        builder.StartObject(4)
        builder.PrependUOffsetTRelativeSlot(0, pair_vector, 0)
        builder.PrependUint64Slot(1, offset, 0)
        builder.PrependUint64Slot(2, offset + len(section.contents), 0)
        builder.PrependUint8Slot(3, section.type, 0)
        tables.append(builder.EndObject())
    section_metadata = build_table(builder, build_table_vector(builder, tables))
    system_metadata = build_table(builder, build_table_vector(builder, []))
    builder.Finish(build_table(builder, system_metadata, section_metadata))
    return builder.Output()


def write_sections(path, sections, *, version=(1, 7, 0), alignment=SECTION_ALIGNMENT):
    """Writes a .litertlm file with exactly these sections, and returns `path`."""
    offsets, end = [], HEADER_OFFSET + len(build_header(sections, [1] * len(sections)))
    for section in sections:
        offsets.append(section.offset or -(-end // alignment) * alignment)
        end = offsets[-1] + len(section.contents)
    header = build_header(sections, offsets)
    with open(path, "wb") as file:
        file.write(struct.pack("<8s3I4xQ", b"LITERTLM", *version, HEADER_OFFSET + len(header)) + header)
        for section, offset in zip(sections, offsets, strict=True):
            file.seek(offset)
            file.write(section.contents)
        file.truncate(end)
    return path


def write_litertlm(
    path, tflite_bytes, *, tokenizer_json=None, sentencepiece=None, metadata=None, extra_models=None, **layout
):
    """`extra_models` maps roles such as "embedder" to .tflite contents. `layout` is passed to `write_sections`."""
    sections = []
    if metadata is not None:
        sections.append(Section(LLM_METADATA, encode_metadata(**metadata)))
    if tokenizer_json is not None:
        sections.append(Section(TOKENIZER_JSON, compress_tokenizer_json(tokenizer_json)))
    if sentencepiece is not None:
        sections.append(Section(SENTENCEPIECE, sentencepiece))
    models = {"prefill_decode": tflite_bytes, **(extra_models or {})}
    sections += [Section(TFLITE, contents, role) for role, contents in models.items()]
    return write_sections(path, sections, **layout)


def write_llm_task(
    path, tflite_bytes, *, sentencepiece=None, metadata=None, extra_models=None, compression=zipfile.ZIP_STORED
):
    """Writes an LLM .task file, and returns `path`. `metadata` may also be an encoded message."""
    models = {"prefill_decode": tflite_bytes, **(extra_models or {})}
    members = {f"TF_LITE_{role.upper()}": contents for role, contents in models.items()}
    if sentencepiece is not None:
        members["TOKENIZER_MODEL"] = sentencepiece
    if metadata is not None:
        members["METADATA"] = metadata if isinstance(metadata, bytes) else encode_metadata(**metadata)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), bytes(contents), compression)
    return path
