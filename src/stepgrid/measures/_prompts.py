"""Prompts with few-shot examples and chat templates, in the forms that lm-eval gives them.

A chat's text depends on each checkpoint's tokenizer. Until then, its messages stand in the prompt as JSON.
"""

import json
import random
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import counted, whole_number
from stepgrid.errors import InputError, RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint

_MARK = "\x00chat\x00"  # JSON escapes a NUL, so this cannot occur among the messages
_DEFERRED = re.compile(f"{_MARK}(.*?){_MARK}")
_BETWEEN_EXAMPLES = "\n\n"
_DEFAULT_SEED = 1234
PROMPT_OPTIONS = (
    "num_fewshot",
    "apply_chat_template",
    "system_instruction",
    "fewshot_as_multiturn",
    "fewshot_random_seed",
)


class Example(NamedTuple):
    """A question with its right answer."""

    question: str
    answer: str
    separator: str  # Goes between them, except in a chat.
    identity: Hashable  # An item is never shown an example that has its own.


@dataclass(frozen=True)
class Prompting:
    """How a measure's questions are put. What it leaves at None is taken from the sweep's options."""

    examples: Any = None  # A file or a DataFrame. With none, the other items are the examples.
    num_fewshot: int | None = None
    apply_chat_template: bool | str | None = None
    system_instruction: str | None = None
    fewshot_as_multiturn: bool | None = None
    fewshot_random_seed: int | None = None

    def __post_init__(self) -> None:
        if self.num_fewshot is not None:
            object.__setattr__(self, "num_fewshot", whole_number("num_fewshot", self.num_fewshot))
        if not isinstance(self.apply_chat_template, bool | str | None):
            raise InputError(
                f"apply_chat_template must be True, False or a name, not {self.apply_chat_template!r}."
            )

    def under(self, options: Mapping[str, Any]) -> "Prompting":
        return replace(
            self, **{name: options[name] for name in PROMPT_OPTIONS if getattr(self, name) is None}
        )

    @property
    def is_plain(self) -> bool:
        return not self.settings

    @property
    def settings(self) -> dict[str, Any]:
        """Those that take effect, and are not at their default."""
        has_shots = self.examples is not None if self.num_fewshot is None else self.num_fewshot > 0
        is_drawn = has_shots and self.examples is None and self.fewshot_random_seed != _DEFAULT_SEED
        in_one_turn = has_shots and self.apply_chat_template and self.fewshot_as_multiturn is False
        settings = {
            "num_fewshot": self.num_fewshot,
            "examples": has_shots and self.examples is not None and self._name_of_examples,
            "apply_chat_template": self.apply_chat_template,
            "system_instruction": self.system_instruction,
        }
        settings = {name: value for name, value in settings.items() if value}
        if is_drawn and self.fewshot_random_seed is not None:
            settings["fewshot_random_seed"] = self.fewshot_random_seed
        return settings | ({"fewshot_as_multiturn": False} if in_one_turn else {})

    @property
    def _name_of_examples(self) -> str:
        return self.examples.name.partition(".")[0] if isinstance(self.examples, Path) else "table"

    def prompts(self, items: Sequence[Example], examples: Sequence[Example] | None) -> Iterator[str]:
        """For each item in turn. `examples` are those of the file of examples, if there is one."""
        generator = random.Random(
            _DEFAULT_SEED if self.fewshot_random_seed is None else self.fewshot_random_seed
        )
        count = len(examples or ()) if self.num_fewshot is None else self.num_fewshot
        for item in items:
            shots = _first(examples, count, item) if examples else _drawn(items, count, item, generator)
            yield self._prompt(shots, item.question)

    def _prompt(self, shots: Sequence[Example], question: str) -> str:
        system = self.system_instruction or ""
        solved = "".join(shot.question + shot.separator + shot.answer + _BETWEEN_EXAMPLES for shot in shots)
        if not self.apply_chat_template:
            return system + solved + question
        turns = [("system", system)] if system else []
        if self.fewshot_as_multiturn is False:
            turns.append(("user", solved + question))
        else:
            for shot in shots:
                turns += [("user", shot.question), ("assistant", shot.answer)]
            turns.append(("user", question))
        return defer_chat_template([{"role": role, "content": content} for role, content in turns])


def _first(examples: Sequence[Example], count: int, item: Example) -> list[Example]:
    others = (example for example in examples if example.identity != item.identity)
    shots = list(islice(others, count))
    if len(shots) < count:
        raise InputError(
            f"The question {item.question!r:.60} is to have {counted(count, 'example')}, but there are "
            f"{len(shots)} other than itself. Add examples, or lower num_fewshot."
        )
    return shots


def _drawn(items: Sequence[Example], count: int, item: Example, generator: random.Random) -> list[Example]:
    """One more is drawn than is needed, in case the item itself is among them."""
    if not count:
        return []
    drawn = generator.sample(items, min(count + 1, len(items)))
    shots = [example for example in drawn if example.identity != item.identity][:count]
    if len(shots) == count:
        return shots
    others = [example for example in items if example.identity != item.identity]
    return generator.sample(others, count) if len(others) >= count else _first(others, count, item)


def defer_chat_template(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    return _MARK + json.dumps([messages, add_generation_prompt]) + _MARK


def readable(prompt: str) -> str:
    """With a paragraph for each message, in place of any tokenizer's template."""

    def paragraphs(match: re.Match[str]) -> str:
        return "\n\n".join(f"{message['role']}: {message['content']}" for message in json.loads(match[1])[0])

    return _DEFERRED.sub(paragraphs, prompt) if _MARK in prompt else prompt


def render(prompt: str, tokenizer: Any, template: bool | str) -> str:
    """`template` is True for the tokenizer's default, or the name of one of several."""
    import jinja2

    templates = tokenizer.chat_template
    names = templates if isinstance(templates, dict) else ()
    if not templates or (isinstance(template, str) and template not in names):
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


def rendered(prompts: Sequence[str], checkpoint: LoadedCheckpoint, template: bool | str) -> list[str]:
    """All of one task's prompts, as this checkpoint's tokenizer writes a chat."""
    return checkpoint.per_tokenizer(
        "chat", lambda: [render(prompt, checkpoint.tokenizer, template) for prompt in prompts]
    )
