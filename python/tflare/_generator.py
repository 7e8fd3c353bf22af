"""Text generation with a language model."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import threading
from collections.abc import Iterable, Iterator, Sequence

from tflare import _native
from tflare._chat import ChatTemplate, Message, render_with_affixes, validate_messages, validate_utf8
from tflare._graph import Array, Device, warn_if_no_gpu
from tflare._options import Option, format_options
from tflare._stop_sequences import truncate_at_stop
from tflare._tokenizer import Tokenizer, decode_incrementally, encode_escaped, escape_special_tokens, load_tokenizer


def _check_integer(name: str, value: int, bit_count: int) -> int:
    """Returns `value` as an int, if it is representable in `bit_count` unsigned bits."""
    if not 0 <= operator.index(value) < 2**bit_count:
        raise ValueError(f"{name} is {value}, but must be from 0 to {2**bit_count - 1}")
    return operator.index(value)


class Generator:
    """Generates tokens with a .litertlm file, an LLM .task file, or a .tflite model with prefill and decode signatures.

    `options` are those of `load`. A Generator holds one sequence and its KV cache. Each call replaces the sequence,
    and reuses the cache of the common prefix. The iterators of earlier calls, in any thread, then raise RuntimeError.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Option) -> None:
        self._path = os.fspath(path)
        self._native = _native.Generator(os.fsencode(path), format_options(options))
        self._metadata = self._native.metadata
        self._lock = threading.Lock()
        # Incremented whenever the sequence is replaced.
        self._sequence_version = 0
        warn_if_no_gpu(self.device, options, stacklevel=2)

    @property
    def device(self) -> Device:
        return Device(*self._native.device)

    @property
    def context_length(self) -> int:
        """The most tokens of a prompt and its answer together."""
        return self._native.context_length

    @property
    def tokens(self) -> list[int]:
        """The ids of the last prompt and of the tokens generated since, including a stop token."""
        with self._lock:
            return self._native.tokens

    def generate(
        self,
        prompt: str | Sequence[Message],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        template: bool = True,
    ) -> Iterator[str]:
        """Returns an iterator of the pieces of the answer. It ends before a stop token, or when the context is full.

        `prompt` is a user's message, or a conversation as dicts of `role` and `content`. If `template` is false, it is
        a text to continue. Sampling parameters that are None take the model's defaults.
        """
        prompt_ids = self.encode_prompt(prompt, template=template)
        stops = self._metadata["stop_tokens"]
        stop_texts = [stop for stop in stops if isinstance(stop, str) and stop]
        # A control token decodes to no text, so it must be matched by id.
        stop_ids = [[token_id] for token_id in map(self._tokenizer.find_id, stop_texts) if token_id is not None]
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        ids = self._start_generation(prompt_ids, max_tokens, sampling, stops + stop_ids)
        return truncate_at_stop(decode_incrementally(self._tokenizer, prompt_ids, ids), stop_texts)

    def generate_ids(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Returns an iterator of the ids that follow `ids`.

        It uses no tokenizer, so it adds no start token, and ignores the stop tokens that the file gives as text.
        """
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        return self._start_generation(ids, max_tokens, sampling, self._metadata["stop_tokens"])

    def compute_logits(self, ids: Iterable[int]) -> Array:
        """Returns the logits of the token that follows `ids`."""
        with self._lock:
            self._replace_sequence(ids)
            return self._native.compute_logits()

    def encode_prompt(self, prompt: str | Sequence[Message], *, template: bool = True) -> list[int]:
        """Returns the ids that `generate` continues, which begin with exactly one start token if the model has one."""
        if template:
            text = self._render_messages([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
        elif isinstance(prompt, str):
            validate_utf8(prompt)
            text = prompt
        else:
            raise ValueError("with template=False, the prompt must be a str")
        start = self._metadata["start_token"]
        return self._get_ids(start) + encode_escaped(self._tokenizer, text.removeprefix(self._get_text(start)))

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        file = self._native.find_tokenizer()
        if file is None:
            raise ValueError(f"{self._path} has no tokenizer; use a .litertlm or .task file with one, or generate_ids")
        return load_tokenizer(*file)

    @functools.cached_property
    def _chat_template(self) -> ChatTemplate:
        bos_token = self._get_text(self._metadata["start_token"])
        eos_token = self._get_text(next(iter(self._metadata["stop_tokens"]), ""))
        return ChatTemplate(self._metadata["chat_template"], bos_token, eos_token)

    def _get_text(self, tokens: str | list[int]) -> str:
        return tokens if isinstance(tokens, str) else "".join(self._tokenizer.find_token(i) or "" for i in tokens)

    def _get_ids(self, tokens: str | list[int]) -> list[int]:
        if not isinstance(tokens, str):
            return tokens
        token_id = self._tokenizer.find_id(tokens)
        return self._tokenizer.encode(tokens) if token_id is None else [token_id]

    def _render_messages(self, messages: Sequence[Message]) -> str:
        validate_messages(messages)
        messages = [{**m, "content": escape_special_tokens(self._tokenizer, m["content"])} for m in messages]
        if self._metadata["chat_template"]:
            return self._chat_template.render(messages)
        return render_with_affixes(messages, self._metadata["affixes"])

    def _replace_sequence(self, ids: Iterable[int]) -> None:
        """The caller holds the lock."""
        checked_ids = [_check_integer("a token id", token_id, 31) for token_id in ids]
        if not checked_ids:
            raise ValueError("the prompt has no tokens")
        self._sequence_version += 1
        self._native.set_tokens(checked_ids)

    def _start_generation(
        self,
        prompt_ids: Iterable[int],
        max_tokens: int | None,
        sampling_overrides: dict[str, float | None],
        stops: list[str | list[int]],
    ) -> Iterator[int]:
        """Not a generator function, so that invalid arguments raise from the call and not from the first iteration."""
        given = {name: value for name, value in sampling_overrides.items() if value is not None}
        sampling = self._metadata["sampling"] | given
        top_k, seed = _check_integer("top_k", sampling["top_k"], 31), _check_integer("seed", sampling["seed"], 64)
        token_limit = self.context_length if max_tokens is None else _check_integer("max_tokens", max_tokens, 63)
        with self._lock:
            self._replace_sequence(prompt_ids)
            self._native.set_sampling(sampling["temperature"], top_k, sampling["top_p"], seed)
            token_count = min(token_limit, self.context_length - len(self._native.tokens))
            version = self._sequence_version
        chunks = ((self._generate_token(version),) for _ in range(token_count))
        stop_ids = [tuple(stop) for stop in stops if stop and not isinstance(stop, str)]
        return itertools.chain.from_iterable(truncate_at_stop(chunks, stop_ids))

    def _generate_token(self, sequence_version: int) -> int:
        with self._lock:
            if sequence_version != self._sequence_version:
                raise RuntimeError(
                    "a later call replaced this Generator's sequence; use one Generator for each concurrent sequence"
                )
            return self._native.generate_token()
