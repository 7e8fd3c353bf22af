"""Tiny tokenizers in both formats. They encode any text, and have the same special tokens and vocabulary size."""

import functools
import io
import json

import sentencepiece

VOCABULARY_SIZE = 300
CORPUS = ["the cat sat on the mat", "hello there, how are you", "what is the answer", "she sees the other one"]


@functools.cache
def train_sentencepiece():
    """<s> and </s> are control tokens, with the ids 1 and 2."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY_SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=["<turn>"],
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


@functools.cache
def build_tokenizer_json():
    """A byte-level BPE that merges the first letter pairs of the corpus. <s> and </s> have the ids 1 and 2."""
    special_tokens = ["<unk>", "<s>", "</s>", "<turn>"]
    # The format maps each non-printable byte to a code point from U+0100, so a space is "Ġ".
    printable_bytes = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*printable_bytes, *range(256, 512 - len(printable_bytes))])
    tokens = [*special_tokens, *alphabet]
    words = " ".join(CORPUS).replace(",", "").split()
    pairs = dict.fromkeys(pair for word in words for pair in zip("Ġ" + word, word, strict=False))
    merges = list(pairs)[: VOCABULARY_SIZE - len(tokens)]
    vocabulary = {token: index for index, token in enumerate([*tokens, *map("".join, merges)])}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    description = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": token, **flags} for index, token in enumerate(special_tokens)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    return json.dumps(description).encode()


TOKENIZER_BUILDERS = {"sentencepiece": train_sentencepiece, "tokenizer_json": build_tokenizer_json}
