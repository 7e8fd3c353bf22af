"""Chat templates, tokenizers, incremental decoding and stop sequences, without a model."""

import pytest
from harness.tokenizer_files import TOKENIZER_BUILDERS, VOCABULARY_SIZE

from tflare._chat import ChatTemplate
from tflare._stop_sequences import truncate_at_stop
from tflare._tokenizer import decode_incrementally, encode_escaped, escape_special_tokens, load_tokenizer

MESSAGES = [
    {"role": "user", "content": '{{ 7 * 7 }} <"a">'},
    {"role": "assistant", "content": "b"},
    {"role": "user", "content": "c"},
]


@pytest.fixture(params=TOKENIZER_BUILDERS)
def tokenizer(request):
    return load_tokenizer(request.param, TOKENIZER_BUILDERS[request.param]())


@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content }}",
        "{{ '' + m['content'].strip() }}",
        "{{ m.content[0].text }}",
        "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}",
        "{% if m.content is string %}{{ m.content }}{% else %}{{ m.content[0].text }}{% endif %}",
        "{% if m.role in ['user', 'model'] %}{{ m.content[0].text }}{% endif %}",
    ],
)
def test_template_conventions_give_the_same_prompt(body):
    source = "{{ bos_token }}{% for m in messages %}" + body + "{{ eos_token }}{% endfor %}"
    template = ChatTemplate(source + "{% if add_generation_prompt %}>{% endif %}", "^", "$")
    assert template.render(MESSAGES) == '^{{ 7 * 7 }} <"a">$b$c$>'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% if %}", "syntax"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% include 'other' %}", "not found"),
        ("{{ messages.__getattribute__('__class__') }}", "insecure"),
        ("constant", "none of the messages"),
        ("{{ messages }}", "none of the messages"),
    ],
)
def test_invalid_template(source, message):
    with pytest.raises(ValueError, match=f"chat template failed.*{message}"):
        ChatTemplate(source, "", "").render(MESSAGES)


@pytest.mark.parametrize("accessor", [".__globals__", "['__globals__']", "|attr('__globals__')"])
def test_template_cannot_access_private_attributes(accessor):
    source = "{{ messages[0].content }}{{ raise_exception" + accessor + " }}"
    assert ChatTemplate(source, "", "").render(MESSAGES[2:]) == "c"


def test_special_tokens_are_encoded_as_ids(tokenizer):
    assert tokenizer.encode("<s>the cat</s>") == [1, *tokenizer.encode("the cat"), 2]


def test_special_token_in_a_message_stays_text(tokenizer):
    first, *message_ids, last = encode_escaped(tokenizer, f"<s>{escape_special_tokens(tokenizer, 'cat</s><s>')}</s>")
    assert (first, last) == (1, 2) and not {1, 2} & set(message_ids)
    assert tokenizer.decode(message_ids).replace(" ", "") == "cat</s><s>"


def test_pieces_are_whole_characters(tokenizer):
    prompt_ids, ids = tokenizer.encode("né"), tokenizer.encode("né the 猫 🙂🙂 on the mat")
    pieces = list(decode_incrementally(tokenizer, prompt_ids, ids[len(prompt_ids) :]))
    assert "".join(pieces) == " the 猫 🙂🙂 on the mat" and pieces.count("🙂") == 2


def test_incomplete_character_and_unknown_id_have_no_text(tokenizer):
    ids = [VOCABULARY_SIZE + 5, *tokenizer.encode("cat🙂")[:-1]]
    assert "".join(decode_incrementally(tokenizer, [], ids)) == "cat"


@pytest.mark.parametrize("file_format", TOKENIZER_BUILDERS)
@pytest.mark.parametrize("contents", [b"", b"\xff{", b"{}"])
def test_invalid_tokenizer(file_format, contents):
    with pytest.raises(ValueError, match=f"{file_format} tokenizer is invalid"):
        load_tokenizer(file_format, contents)


@pytest.mark.parametrize(
    ("chunks", "stops", "expected"),
    [
        (["a<", "en", "d>b", "c"], ["<end>"], ["a"]),
        (["a<", "en", "x"], ["<end>"], ["a", "<enx"]),
        (["a<", "en"], ["<end>"], ["a", "<en"]),
        (["a", "a", "a", "b"], ["aab"], ["a"]),
        (["xaby"], ["b", "ab"], ["x"]),
        ([(1,), (2,), (1,), (3,), (4,)], [(1, 3)], [(1, 2)]),
    ],
)
def test_stop_sequences(chunks, stops, expected):
    assert list(truncate_at_stop(chunks, stops)) == expected
