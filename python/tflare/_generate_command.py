"""The implementation of `tflare generate`. src/cli/commands/generate.cc parses the flags, and calls `main`."""

from __future__ import annotations

import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tflare._chat import Message
from tflare._generator import Generator

# The arguments of `Generator.generate`. Any other but `model` and `prompt` is an option of the Generator.
_PARAMETER_PARSERS: dict[str, Callable[[str], Any]] = {
    "max_tokens": int,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "seed": int,
    "template": lambda value: value == "true",
}


def print_note(message: object) -> None:
    print("tflare:", " ".join(str(message).split()), file=sys.stderr)


def print_answer(generator: Generator, prompt: str | Sequence[Message], parameters: dict[str, Any]) -> str:
    """Prints each piece of the answer as it is generated, and returns the whole."""
    answer = ""
    for piece in generator.generate(prompt, **parameters):
        print(piece, end="", flush=True)
        answer += piece
    print(flush=True)
    if len(generator.tokens) == generator.context_length:
        print_note(f"the context of {generator.context_length} tokens is full")
    return answer


def read_messages() -> Iterator[str]:
    """Yields the non-blank lines of standard input."""
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line.rstrip("\r\n")


def run_chat(generator: Generator, parameters: dict[str, Any]) -> None:
    """Without the template, the prompt is the concatenation of all lines and answers so far."""
    uses_template = parameters.get("template", True)
    messages = []
    for text in read_messages():
        messages.append({"role": "user", "content": text})
        prompt = messages if uses_template else "".join(message["content"] for message in messages)
        messages.append({"role": "assistant", "content": print_answer(generator, prompt, parameters)})


def main(arguments: Sequence[str]) -> int:
    """Each argument is KEY=VALUE. Returns the exit status."""
    # As in the other subcommands, Ctrl-C and a closed pipe end the process without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    warnings.showwarning = lambda message, *_, **__: print_note(str(message).removeprefix("tflare "))
    options = dict(argument.partition("=")[::2] for argument in arguments)
    path, prompt = options.pop("model", ""), options.pop("prompt", None)
    parameters = {name: parse(options.pop(name)) for name, parse in _PARAMETER_PARSERS.items() if name in options}
    try:
        generator = Generator(path, **options)
        if prompt is None:
            run_chat(generator, parameters)
        else:
            print_answer(generator, prompt, parameters)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        print_note("out of memory" if isinstance(error, MemoryError) else error)
        return 1
    return 0
