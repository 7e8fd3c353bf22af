"""`tflare.Generator` and `tflare generate`, against a decode-only loop on LiteRT's CPU interpreter."""

import concurrent.futures
import functools
import sys

import numpy as np
import pytest
from harness.containers import write_litertlm, write_llm_task
from harness.language_models import ReferenceDecoder, build_tiny_llm
from harness.tokenizer_files import TOKENIZER_BUILDERS, VOCABULARY_SIZE
from helpers import BUILD, build_affine, build_named_model, run_checked, run_process

import tflare
from tflare._tokenizer import load_tokenizer

CACHE_LENGTH, TEXT_CACHE_LENGTH = 30, 64
IDS = np.random.default_rng(0).integers(0, 64, CACHE_LENGTH).tolist()
TEMPLATE = "{{ bos_token }}{% for m in messages %}<turn>{{ m.content }}<turn>{% endfor %}<turn>"
TEXT_METADATA = {"start_token": "<s>", "chat_template": TEMPLATE}


@functools.cache
def build_model(**variant):
    """The cache length is not a multiple of a prefill length, so the padding of the last chunk would overrun it."""
    return build_tiny_llm(1, cache_length=CACHE_LENGTH, **variant)


@functools.cache
def build_text_model():
    return build_tiny_llm(2, vocabulary_size=VOCABULARY_SIZE, cache_length=TEXT_CACHE_LENGTH, prefill_lengths=(8,))


@pytest.fixture(scope="module")
def reference():
    return ReferenceDecoder(build_model())


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "model.tflite"
    path.write_bytes(build_model())
    return path


@pytest.fixture(scope="module")
def generator(model_path):
    return open_generator(model_path)


def open_generator(path):
    return tflare.Generator(path, backend="emulator")


def write_text_model(directory, file_format="tokenizer_json", **metadata):
    tokenizer = {file_format: TOKENIZER_BUILDERS[file_format]()}
    return write_litertlm(directory / "m.litertlm", build_text_model(), metadata=TEXT_METADATA | metadata, **tokenizer)


def compute_expected_answer(prompt, token_count, file_format="tokenizer_json"):
    """Returns the greedy continuation of `prompt`, which includes its start token, decoded in one call."""
    tokenizer = load_tokenizer(file_format, TOKENIZER_BUILDERS[file_format]())
    prompt_ids = tokenizer.encode(prompt)
    ids = ReferenceDecoder(build_text_model()).generate_greedy_ids(prompt_ids, token_count)
    return tokenizer.decode(prompt_ids + ids).removeprefix(tokenizer.decode(prompt_ids)).rstrip("\ufffd")


def assert_logits_match(generator, reference, ids):
    np.testing.assert_allclose(generator.compute_logits(ids), reference.compute_logits(ids), atol=1e-4)


def get_generate_command(path, *flags):
    return BUILD / "tflare", "generate", path, "--backend", "emulator", "--python", sys.executable, *flags


@pytest.mark.parametrize("length", [1, 2, 4, 5, 6, 8, 9, 10, 13, 17, 25, 26, 29, 30])
def test_prompt_lengths(generator, reference, length):
    ids = [length, *IDS[1:length]]  # The first id differs between the cases, so that no prefix is reused.
    assert_logits_match(generator, reference, ids)
    expected = reference.generate_greedy_ids(ids, min(3, CACHE_LENGTH - length))
    assert list(generator.generate_ids(ids, max_tokens=3)) == expected
    assert generator.tokens == ids + expected


def test_driver_generates_until_the_context_is_full(pytestconfig, model_path, reference):
    """Drivers compile slowly, so only the first of --backends runs."""
    backends = [backend.partition(":")[0] for backend in pytestconfig.getoption("backends").split(",")]
    backend = next((name for name in backends if name != "emulator"), "emulator")
    generator = tflare.Generator(model_path, backend=backend)
    assert generator.device.backend == backend and generator.context_length == CACHE_LENGTH
    assert list(generator.generate_ids(IDS[:11])) == reference.generate_greedy_ids(IDS[:11], CACHE_LENGTH - 11)


@pytest.mark.parametrize("variant", [{"embedder": True}, {"bool_mask": True}, {"prefill_lengths": ()}], ids=str)
def test_model_variants(tmp_path, reference, variant):
    built = build_model(**variant)
    models = dict(built) if isinstance(built, dict) else {"prefill_decode": built}
    path = write_litertlm(tmp_path / "m.litertlm", models.pop("prefill_decode"), extra_models=models)
    generator = open_generator(path)
    assert list(generator.generate_ids(IDS[:11], max_tokens=4)) == reference.generate_greedy_ids(IDS[:11], 4)
    assert_logits_match(generator, reference, IDS)


def test_prefix_reuse_equals_a_fresh_run(generator, reference):
    diverged = [*IDS[:7], *IDS[10:20]]
    for ids in (IDS[:12], IDS[:12], IDS[:13], IDS[:27], IDS, IDS[:9], diverged, diverged[:-1], IDS[:1], IDS[5:]):
        assert_logits_match(generator, reference, ids)


def test_seeds(generator):
    first, repeated, other = (
        list(generator.generate_ids(IDS[:3], max_tokens=8, temperature=2, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (2, 1, 1), (2, 3, 1), (2, 0, 0.4), (0.7, 5, 0.8), (2, 0, 0)]
)
def test_sampled_distribution(generator, reference, temperature, top_k, top_p):
    logits = reference.compute_logits(IDS[:3]).astype(float)
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp(logits[order] / temperature)
    order = order[: np.searchsorted(np.cumsum(weights) / weights.sum(), top_p) + 1]
    expected = np.zeros(len(logits))
    expected[order] = weights[: len(order)] / weights[: len(order)].sum()
    sampling = {"max_tokens": 1, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    samples = [next(generator.generate_ids(IDS[:3], seed=seed, **sampling)) for seed in range(2000)]
    assert set(samples) <= set(order)
    np.testing.assert_allclose(np.bincount(samples, minlength=len(logits)) / len(samples), expected, atol=0.04)


def test_sampling_defaults_come_from_the_file(tmp_path, generator, reference):
    sampling = {"temperature": 2.0, "top_k": 9, "top_p": 0.9, "seed": 4}
    configured = open_generator(write_litertlm(tmp_path / "m.litertlm", build_model(), metadata={"sampling": sampling}))
    expected = list(generator.generate_ids(IDS[:3], max_tokens=6, **sampling))
    assert list(configured.generate_ids(IDS[:3], max_tokens=6, temperature=0)) != expected
    assert list(configured.generate_ids(IDS[:3], max_tokens=6)) == expected


def test_stop_ids(tmp_path, reference):
    ids = reference.generate_greedy_ids(IDS[:3], 6)
    metadata = {"stop_tokens": [[ids[0], 999], ids[4:6], "text"]}
    generator = open_generator(write_litertlm(tmp_path / "m.litertlm", build_model(), metadata=metadata))
    assert list(generator.generate_ids(IDS[:3])) == ids[:4]
    assert generator.tokens == IDS[:3] + ids


def test_later_call_invalidates_an_iterator(generator, reference):
    first = generator.generate_ids(IDS[:3])
    next(first)
    second = generator.generate_ids(IDS[:5], max_tokens=3)
    with pytest.raises(RuntimeError, match="a later call replaced"):
        next(first)
    assert list(second) == reference.generate_greedy_ids(IDS[:5], 3)


def test_threads_get_a_correct_answer_or_an_error(generator, reference):
    prompts = [IDS[start : start + 3] for start in range(6)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(lambda ids: list(generator.generate_ids(ids, max_tokens=3)), ids) for ids in prompts]
    assert not all(future.exception() for future in futures)
    for ids, future in zip(prompts, futures, strict=True):
        if "a later call replaced" not in str(future.exception()):
            assert future.result() == reference.generate_greedy_ids(ids, 3)


@pytest.mark.parametrize("file_format", TOKENIZER_BUILDERS)
def test_text(tmp_path, file_format):
    generator = open_generator(write_text_model(tmp_path, file_format))
    expected = compute_expected_answer("<s><turn>the cat<turn><turn>", 8, file_format)
    assert "".join(generator.generate("the cat", max_tokens=8)) == expected
    expected = compute_expected_answer("<s>the cat", 8, file_format)
    assert "".join(generator.generate("the cat", max_tokens=8, template=False)) == expected


@pytest.mark.parametrize("file_format", TOKENIZER_BUILDERS)
@pytest.mark.parametrize("start_token", ["<s>", [1]], ids=str)
@pytest.mark.parametrize("prefix", ["", "<s>", "{{ bos_token }}"])
def test_start_token_is_added_once(tmp_path, file_format, start_token, prefix):
    template = prefix + "{{ messages[0].content }}"
    generator = open_generator(write_text_model(tmp_path, file_format, start_token=start_token, chat_template=template))
    ids = generator.encode_prompt("the cat")
    assert ids[0] == 1 and ids.count(1) == 1


def test_task_file_with_affixes(tmp_path):
    metadata = {f"{role}_affixes": {"prefix": role[0], "suffix": "."} for role in ("system", "user", "model")}
    tokenizer = TOKENIZER_BUILDERS["sentencepiece"]()
    path = write_llm_task(tmp_path / "m.task", build_text_model(), sentencepiece=tokenizer, metadata=metadata)
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": str(index)} for index, role in enumerate(roles)]
    expected = compute_expected_answer("s0.u1.m2.u3.m", 5, "sentencepiece")
    assert "".join(open_generator(path).generate(messages, max_tokens=5)) == expected


def test_stop_text_of_several_tokens(tmp_path):
    pieces = list(open_generator(write_text_model(tmp_path)).generate("hello", max_tokens=16))
    answer, stop = "".join(pieces), pieces[2][-1] + pieces[3]
    generator = open_generator(write_text_model(tmp_path, stop_tokens=[stop]))
    assert "".join(generator.generate("hello")) == answer[: answer.index(stop)] != ""


@pytest.mark.parametrize("file_format", TOKENIZER_BUILDERS)
def test_special_stop_token(tmp_path, file_format):
    other_ids = [token_id for token_id in range(VOCABULARY_SIZE) if token_id != 2]
    generator = open_generator(write_text_model(tmp_path, file_format, stop_tokens=["</s>"], suppressed_ids=other_ids))
    assert list(generator.generate("hello")) == []
    assert generator.tokens == [*generator.encode_prompt("hello"), 2]


@pytest.mark.parametrize(
    ("ids", "parameters", "message"),
    [
        ([*IDS, 0], {}, "31 tokens.*context length is 30"),
        ([], {}, "no tokens"),
        ([-1], {}, "token id is -1"),
        ([64], {}, "64|out of range"),
        ([1], {"max_tokens": -1}, "max_tokens is -1"),
        ([1], {"temperature": -1}, "temperature is -1"),
        ([1], {"top_k": -1}, "top_k is -1"),
        ([1], {"top_p": 2}, "top_p is 2"),
        ([1], {"seed": -1}, "seed is -1"),
    ],
)
def test_invalid_arguments(generator, reference, ids, parameters, message):
    with pytest.raises(ValueError, match=message):
        list(generator.generate_ids(ids, **parameters))
    assert_logits_match(generator, reference, IDS[:3])


@pytest.mark.parametrize(
    ("prompt", "template", "message"),
    [
        ([], True, "empty"),
        (["hello"], True, "message 0 must be a dict"),
        ([{"role": "robot", "content": ""}], True, "role 'robot'"),
        ([{"role": "user", "content": ""}], False, "must be a str"),
        ("\udcff", True, "not valid UTF-8"),
        ("hello", True, "has no tokenizer"),
    ],
)
def test_invalid_prompts(generator, prompt, template, message):
    with pytest.raises(ValueError, match=message):
        generator.generate(prompt, template=template)


def test_other_models_are_rejected(tmp_path):
    (tmp_path / "affine.tflite").write_bytes(build_named_model(build_affine(2)))
    with pytest.raises(ValueError, match="not a language model"):
        open_generator(tmp_path / "affine.tflite")


@pytest.mark.parametrize(
    ("library", "file_format"),
    [("tokenizers", "tokenizer_json"), ("sentencepiece", "sentencepiece"), ("minijinja", "tokenizer_json")],
)
def test_missing_library(tmp_path, monkeypatch, library, file_format):
    monkeypatch.setitem(sys.modules, library, None)
    generator = open_generator(write_text_model(tmp_path, file_format, stop_tokens=["</s>"]))
    assert len(list(generator.generate_ids([1], max_tokens=1))) == 1
    with pytest.raises(ImportError, match=rf"\[llm\] extra.*pip install '{library}"):
        generator.generate("hello")


def run_generate(path, *flags, **options):
    return run_checked(*get_generate_command(path, *flags), **options)


def normalize_newlines(text):
    """As a subprocess's output is read."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@pytest.mark.parametrize("file_format", TOKENIZER_BUILDERS)
def test_command_answers_a_prompt(tmp_path, file_format):
    result = run_generate(write_text_model(tmp_path, file_format), "--prompt", "é = 1", "--max-tokens", 6, "--no-cache")
    expected = compute_expected_answer("<s><turn>é = 1<turn><turn>", 6, file_format)
    assert (result.stdout, result.stderr) == (normalize_newlines(expected + "\n"), "")


def test_command_flags(tmp_path):
    path = write_text_model(tmp_path, max_tokens=12)
    flags = "--temperature", 2, "--top-k", 20, "--top-p", 0.8, "--seed", 3, "--no-template"
    result = run_generate(path, "--prompt", "hello", *flags)
    pieces = open_generator(path).generate("hello", temperature=2, top_k=20, top_p=0.8, seed=3, template=False)
    assert result.stdout == normalize_newlines("".join(pieces) + "\n")
    assert result.stderr == "tflare: the context of 12 tokens is full\n"


def test_command_chat(tmp_path):
    result = run_generate(write_text_model(tmp_path), "--max-tokens", 4, input="hello\n\nthe cat\n")
    first = compute_expected_answer("<s><turn>hello<turn><turn>", 4)
    second = compute_expected_answer(f"<s><turn>hello<turn><turn>{first}<turn><turn>the cat<turn><turn>", 4)
    assert result.stdout == normalize_newlines(f"{first}\n{second}\n")


def test_command_errors(tmp_path, model_path):
    text_model_path = write_text_model(tmp_path)
    for path, flags, message in (
        (model_path, ["--prompt", "hello"], "has no tokenizer"),
        (tmp_path / "missing", [], "missing"),
        (text_model_path, ["--prompt", "z" * 99], "context length is 64"),
        (text_model_path, ["--precision", "fp8"], "fp32 or fp16"),
    ):
        result = run_process(*get_generate_command(path, *flags), input="")
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert result.stderr.startswith("tflare: ") and message in result.stderr
