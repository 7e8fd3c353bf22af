"""One interface to the two tokenizer libraries, and incremental decoding."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from tflare._extras import require_llm_extra

# Both libraries decode the bytes of an incomplete UTF-8 character to this.
_REPLACEMENT_CHARACTER = "\ufffd"
# Separates segments that are encoded on their own. It is random, so that no message contains it.
_SEGMENT_BOUNDARY = uuid.uuid4().hex


def _compile_alternatives(tokens: Iterable[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({alternatives or '(?!)'})")


class Tokenizer(Protocol):
    # Matches the text of any token that gives a prompt its structure.
    special_pattern: re.Pattern[str]

    def encode(self, text: str) -> list[int]:
        """Encodes the text of a special token as its id, and adds no start or end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """Every id must be in the vocabulary."""

    def find_id(self, token: str) -> int | None: ...

    def find_token(self, token_id: int) -> str | None: ...


class HuggingFaceTokenizer:
    def __init__(self, contents: bytes) -> None:
        with require_llm_extra("tokenizers>=1.0"):
            from tokenizers import CompiledTokenizer, Tokenizer  # noqa: PLC0415
        self._tokenizer: CompiledTokenizer = Tokenizer.from_str(contents.decode()).compile()
        added_tokens = json.loads(contents).get("added_tokens") or []
        self.special_pattern = _compile_alternatives(token["content"] for token in added_tokens if token.get("special"))

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def find_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def find_token(self, token_id: int) -> str | None:
        return self._tokenizer.id_to_token(token_id)


class SentencePieceTokenizer:
    def __init__(self, contents: bytes) -> None:
        with require_llm_extra("sentencepiece"):
            from sentencepiece import SentencePieceProcessor  # noqa: PLC0415
        self._processor = SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(contents)
        # SentencePiece never encodes text as a control token such as </s>, but chat templates write them as text.
        control_ids = filter(self._processor.is_control, range(len(self._processor)))
        self._control_ids = {self._processor.id_to_piece(token_id): token_id for token_id in control_ids}
        self._control_pattern = _compile_alternatives(self._control_ids)
        # Turn markers such as <start_of_turn> are user-defined pieces, which only their brackets identify.
        pieces = map(self._processor.id_to_piece, range(len(self._processor)))
        bracketed = (piece for piece in pieces if piece.startswith("<") and piece.endswith(">"))
        self.special_pattern = _compile_alternatives({*self._control_ids, *bracketed})

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for segment in self._control_pattern.split(text):
            ids += [self._control_ids[segment]] if segment in self._control_ids else self._processor.encode(segment)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    def find_id(self, token: str) -> int | None:
        token_id = self._processor.piece_to_id(token)
        return token_id if self.find_token(token_id) == token else None

    def find_token(self, token_id: int) -> str | None:
        return self._processor.id_to_piece(token_id) if 0 <= token_id < len(self._processor) else None


def load_tokenizer(file_format: str, contents: bytes) -> Tokenizer:
    """`file_format` is "sentencepiece" or "tokenizer_json"."""
    try:
        return SentencePieceTokenizer(contents) if file_format == "sentencepiece" else HuggingFaceTokenizer(contents)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"the model's {file_format} tokenizer is invalid: {error}") from error


def escape_special_tokens(tokenizer: Tokenizer, text: str) -> str:
    """Puts a boundary inside the text of each special token, so that `encode_escaped` encodes it as plain text."""
    return tokenizer.special_pattern.sub(lambda match: match[0][0] + _SEGMENT_BOUNDARY + match[0][1:], text)


def encode_escaped(tokenizer: Tokenizer, text: str) -> list[int]:
    return [token_id for segment in text.split(_SEGMENT_BOUNDARY) for token_id in tokenizer.encode(segment)]


def decode_incrementally(tokenizer: Tokenizer, prompt_ids: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
    """Yields the text that `ids` append to the prompt, in whole characters. An incomplete last character is dropped.

    Tokens are decoded after those of the previous piece, because a decoder strips the leading space of its input.
    Ids outside the vocabulary have no text: many models pad their logits to a multiple of the tile size.
    """

    def is_in_vocabulary(token_id: int) -> bool:
        return tokenizer.find_token(token_id) is not None

    context_ids = list(filter(is_in_vocabulary, prompt_ids))
    pending_ids: list[int] = []
    piece = ""
    for token_id in filter(is_in_vocabulary, ids):
        pending_ids.append(token_id)
        piece = tokenizer.decode(context_ids + pending_ids)[len(tokenizer.decode(context_ids)) :]
        if piece and not piece.endswith(_REPLACEMENT_CHARACTER):
            yield piece
            context_ids, pending_ids, piece = pending_ids, [], ""
    if piece := piece.rstrip(_REPLACEMENT_CHARACTER):
        yield piece
