"""Guessing a row's next tokens from its own earlier text. One forward pass then checks them all."""

from collections.abc import Sequence

_MATCH = 4  # Tokens that must have occurred before.
_SHORTEST, _LONGEST = 3, 32


class Drafter:
    def __init__(self, prompt: Sequence[int]) -> None:
        self._text: list[int] = []
        self._followers: dict[tuple[int, ...], int] = {}  # Where the token after each n-gram last stood.
        self._length = _SHORTEST
        self._extend(prompt)

    def draft(self, most: int) -> list[int]:
        """What followed the last time that the text ended as it does now. A loop is taken to go on."""
        if (start := self._followers.get(tuple(self._text[-_MATCH:]))) is None:
            return []
        length = min(most, self._length)
        return (self._text[start : start + length] * length)[:length]

    def learn(self, written: Sequence[int], drafted: int) -> None:
        """Drafts grow while they are right, since each wrong token costs as much as a right one."""
        if drafted:
            was_right = len(written) > drafted
            self._length = min(_LONGEST, 2 * self._length) if was_right else max(_SHORTEST, len(written))
        self._extend(written)

    def _extend(self, tokens: Sequence[int]) -> None:
        for token in tokens:
            if len(self._text) >= _MATCH:
                self._followers[tuple(self._text[-_MATCH:])] = len(self._text)
            self._text.append(token)
