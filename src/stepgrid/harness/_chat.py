"""Chat templates belong to tokenizers, which only workers have. Until then a prompt holds its messages."""

import json
import re
from typing import Any

import jinja2

from stepgrid.errors import RunError

_MARK = "\x00chat\x00"  # JSON escapes a NUL, so this cannot occur among the messages
_DEFERRED = re.compile(f"{_MARK}(.*?){_MARK}")


def defer_chat_template(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    return _MARK + json.dumps([messages, add_generation_prompt]) + _MARK


def readable(prompt: str) -> str:
    """With a paragraph for each message, in place of any tokenizer's template."""

    def paragraphs(match: re.Match[str]) -> str:
        return "\n\n".join(f"{message['role']}: {message['content']}" for message in json.loads(match[1])[0])

    return _DEFERRED.sub(paragraphs, prompt) if _MARK in prompt else prompt


def render(prompt: str, tokenizer: Any, template: bool | str) -> str:
    """`template` is True for the tokenizer's default, or the name of one of several."""
    templates = tokenizer.chat_template
    if not templates or (
        isinstance(template, str) and not (isinstance(templates, dict) and template in templates)
    ):
        raise RunError(f"apply_chat_template={template!r}, but the tokenizer has no such template.")

    def apply(messages: list[dict[str, str]], open_turn: bool) -> str:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=template if isinstance(template, str) else None,
            tokenize=False,
            add_generation_prompt=open_turn,
            continue_final_message=not open_turn,
        )

    def expand(match: re.Match[str]) -> str:
        messages, open_turn = json.loads(match[1])
        try:
            return apply(messages, open_turn)
        except jinja2.TemplateError:  # some templates have no system role; lm-eval then drops it
            return apply([m for m in messages if m["role"] != "system"], open_turn)

    return _DEFERRED.sub(expand, prompt)
