"""Renders a conversation as a prompt, with a model's chat template or its affixes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tflare._extras import require_llm_extra

Message = Mapping[str, str]

# The keys of the affixes, by role.
_AFFIX_KEYS = {"system": "system", "user": "user", "assistant": "model"}
# The template instructions that one rendering may execute. It ends a runaway loop within about a second.
_TEMPLATE_FUEL = 5_000_000


def validate_utf8(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the prompt is not valid UTF-8: {error.reason}") from error


def validate_messages(messages: Sequence[Message]) -> None:
    if not messages:
        raise ValueError("the list of messages is empty")
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise ValueError(f"message {index} must be a dict with a 'role' and a str 'content'")
        validate_utf8(message["content"])
        if message.get("role") not in _AFFIX_KEYS:
            raise ValueError(f"message {index} has the role {message.get('role')!r}; expected {', '.join(_AFFIX_KEYS)}")


def render_with_affixes(messages: Sequence[Message], affixes: Mapping[str, tuple[str, str]]) -> str:
    turns = (message["content"].join(affixes[_AFFIX_KEYS[message["role"]]]) for message in messages)
    return "".join(turns) + affixes["model"][0]


def _raise_template_exception(message: str) -> NoReturn:
    raise ValueError(message)


class ChatTemplate:
    """A Jinja template from a model file. It can read no files, and messages are only ever its data."""

    def __init__(self, source: str, bos_token: str, eos_token: str) -> None:
        with require_llm_extra("minijinja"):
            from minijinja import Environment  # noqa: PLC0415
        self._source = source
        # The whitespace settings and globals that Hugging Face's templates are written for.
        self._environment = Environment(
            fuel=_TEMPLATE_FUEL,
            debug=False,
            trim_blocks=True,
            lstrip_blocks=True,
            globals={
                "bos_token": bos_token,
                "eos_token": eos_token,
                "add_generation_prompt": True,
                "raise_exception": _raise_template_exception,
                "strftime_now": lambda pattern: time.strftime(pattern),
            },
        )

    def render(self, messages: Sequence[Message]) -> str:
        try:
            return self._render_in_convention(messages, *self._detect_convention(messages))
        except Exception as error:  # The methods of lists and dicts that a template calls raise their own types.
            raise ValueError(f"the model's chat template failed: {error}") from error

    def _detect_convention(self, messages: Sequence[Message]) -> tuple[bool, str]:
        """Returns whether the template expects `content` as a list of parts, and its name for the assistant's role.

        Hugging Face's templates take a string and LiteRT-LM's a list. Given the other form, a template may omit the
        message or print the list's repr without an error. So each convention is rendered with markers as contents, and
        the first that reproduces the most markers is selected. A repr does not match, as it escapes the backslash.
        """
        probes = [{**message, "content": f"marker\\{index}."} for index, message in enumerate(messages)]
        marker_counts, errors = {}, []
        for convention in ((False, "assistant"), (True, "assistant"), (False, "model"), (True, "model")):
            try:
                prompt = self._render_in_convention(probes, *convention)
            except Exception as error:
                errors.append(error)
            else:
                marker_counts[convention] = sum(probe["content"] in prompt for probe in probes)
        if not any(marker_counts.values()):
            raise errors[0] if errors else ValueError("its output contains none of the messages")
        return max(marker_counts, key=marker_counts.__getitem__)

    def _render_in_convention(self, messages: Sequence[Message], uses_parts: bool, assistant_role: str) -> str:
        converted: list[dict[str, Any]] = [dict(message) for message in messages]
        for message in converted:
            if uses_parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
            if message["role"] == "assistant":
                message["role"] = assistant_role
        return self._environment.render_str(self._source, "chat_template", messages=converted)
