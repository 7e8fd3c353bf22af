"""Writes the fuzzer's seed corpus: seeds.py TFLARE OUTPUT_DIRECTORY."""

import itertools
import pathlib
import subprocess
import sys
import wave
import zipfile

import flatbuffers
import numpy as np
from harness.cases import CASES
from harness.containers import FULL_METADATA, MEDIAPIPE_METADATA, write_litertlm, write_llm_task
from harness.models import ModelWriter
from harness.random_graphs import generate_random_case

TFLARE, OUTPUT_DIRECTORY = sys.argv[1], pathlib.Path(sys.argv[2])
MAX_SEED_BYTES = 8192
SETTINGS = """{"delegate": "GPU", "max_delegated_partitions": 2, "cpu_settings": {"num_threads": [2, 1.5]},
"gpu_settings": {"inference_priority1": "GPU_PRIORITY_MIN_LATENCY", "force_backend": "OPENCL", "model_token": "a"},
"compilation_caching_settings": {"cache_dir": "/tmp/\\u00e9", "model_token": "b"}}"""


def get_seed_path(target, name):
    (OUTPUT_DIRECTORY / target).mkdir(parents=True, exist_ok=True)
    return OUTPUT_DIRECTORY / target / str(name)


def build_binary_settings():
    builder = flatbuffers.Builder()
    token = builder.CreateString("token")
    builder.StartObject(9)
    builder.PrependInt32Slot(3, 2, 0)
    builder.PrependUOffsetTRelativeSlot(8, token, 0)
    gpu = builder.EndObject()
    builder.StartObject(15)
    builder.PrependUOffsetTRelativeSlot(2, gpu, 0)
    builder.Finish(builder.EndObject())
    return builder.Output()


for i, case in enumerate([*CASES, *map(generate_random_case, range(100))]):
    if len(content := ModelWriter([case]).serialize()) > MAX_SEED_BYTES:
        continue
    get_seed_path("model", i).write_bytes(content)
    if i % 40 == 0 or "VARIABLE" in case.name:
        words = (
            "compile",
            get_seed_path("model", i),
            "--output",
            get_seed_path("compiled", f"{i}.tflare"),
            "--backend",
            "gles",
        )
        subprocess.run([TFLARE, *words], check=True, capture_output=True)

get_seed_path("settings", "json").write_text(SETTINGS)
get_seed_path("settings", "binary").write_bytes(build_binary_settings())
for i, (dtype, order) in enumerate(itertools.product(["<f4", ">f8", "<f2", "u1", ">i2", "<i8", "?"], "CF")):
    np.save(get_seed_path("input", i), np.arange(2 * i + 2).reshape(2, 1, -1).astype(dtype, order=order))
for width in (1, 2, 3, 4):
    with wave.open(str(get_seed_path("input", f"{width}.wav")), "wb") as audio:
        audio.setparams((2, width, 16000, 0, "NONE", ""))
        audio.writeframes(bytes(range(48)))

model = ModelWriter(CASES[:1]).serialize()
parts = {"metadata": FULL_METADATA, "extra_models": {"embedder": model}}
write_litertlm(get_seed_path("container", "json"), model, tokenizer_json="{}", alignment=4, **parts)
write_litertlm(get_seed_path("container", "sentencepiece"), model, sentencepiece=b"pieces", alignment=4, **parts)
write_llm_task(get_seed_path("container", "stored"), model, sentencepiece=b"pieces", metadata=MEDIAPIPE_METADATA)
write_llm_task(get_seed_path("container", "deflated"), model, compression=zipfile.ZIP_DEFLATED, **parts)
