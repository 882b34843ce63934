"""Names with placeholders, such as `runs/{size}/seed{seed}/checkpoint-{step}`."""

import glob
import re
import string
from collections.abc import Sequence
from typing import Any

from stepgrid._support._messages import listing
from stepgrid.errors import InputError

_NUMBERS = ("seed", "step", "num_fewshot")


class Template:
    def __init__(self, text: str, allowed: Sequence[str] = ("size", "seed", "step")) -> None:
        """If `allowed` has it, `{_}` stands for any text within one name."""
        self.text = text
        try:
            self._pieces = [piece[:2] for piece in string.Formatter().parse(text)]
        except ValueError as error:
            raise InputError(f"{text!r} is not a template: {error}. Double a literal brace.") from None
        self.fields = {name for _, name in self._pieces if name is not None}
        for name in self.fields - set(allowed):
            known = listing(f"{{{name}}}" for name in allowed)
            raise InputError(f"{text!r} has the placeholder {{{name}}}. Use only {known}.")
        self._pattern = ""
        for literal, field in self._pieces:
            self._pattern += re.escape(literal)
            if field == "_":
                self._pattern += "[^/]*?"
            elif field and f"(?P<{field}>" in self._pattern:
                self._pattern += f"(?P={field})"
            elif field:
                self._pattern += rf"(?P<{field}>\d+)" if field in _NUMBERS else f"(?P<{field}>[^/]+?)"

    @property
    def glob(self) -> str:
        return "".join(glob.escape(text) + ("*" if name else "") for text, name in self._pieces)

    def match(self, name: str, *, tail: bool = False) -> dict[str, Any] | None:
        """The values that would fill the template to give `name` or, with `tail`, its last parts."""
        if not (found := re.fullmatch(("(?:.*/)?" if tail else "") + self._pattern, name)):
            return None
        return {k: int(v) if k in _NUMBERS else v for k, v in found.groupdict().items()}
