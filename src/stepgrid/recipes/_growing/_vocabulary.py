"""A vocabulary that only ever grows, and the tokenizers that read text with it."""

import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from unidecode import unidecode

from stepgrid.corpora import lines_of

LINE_BREAK = "[BOS]"  # normalised text has no capitals, so it cannot spell this
# What a saved tokenizer transliterates: Latin letters, punctuation, the euro sign, minus and ligatures.
_TRANSLITERATED = (*range(0xA0, 0x180), *range(0x2000, 0x2027), 0x20AC, 0x2212, *range(0xFB00, 0xFB05))
SPECIAL = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "bos", "eos", "sep", "cls", "mask")}
Pair = tuple[int, int]
_BREAK = re.escape(LINE_BREAK)
# GPT-2's words, with runs of digits split off.
_WORDS = rf"{_BREAK}|'(?:[stmd]|re|ve|ll)| ?[a-z]+|[0-9]+| ?(?:(?!{_BREAK})[^ a-z0-9])+| "


def alphabet(*, across_spaces: bool) -> list[str]:
    symbols = string.ascii_lowercase + string.digits + string.punctuation
    return sorted(symbols if across_spaces else f"{symbols} ")


def normalise(line: str) -> str:
    return re.sub(r"\s+", " ", _plain(line)).strip()


def normalised_lines(documents: Sequence[str], *, drop_titles: bool) -> list[str]:
    lines = (line for line in lines_of(documents) if not (drop_titles and line.startswith("=")))
    return list(filter(None, map(normalise, lines)))


def normaliser(*, across_spaces: bool) -> normalizers.Normalizer:
    """As `normalise`, but that outer spaces stay and a line break becomes the token that starts a line."""
    spellings = defaultdict(list)
    for character in map(chr, _TRANSLITERATED):
        if unicodedata.normalize("NFD", character).lower() == character:
            spellings[_plain(character)].append(character)
    return normalizers.Sequence(
        [
            normalizers.NFD(),
            normalizers.StripAccents(),
            normalizers.Lowercase(),
            *(normalizers.Replace(Regex(f"[{''.join(old)}]"), new) for new, old in spellings.items()),
            normalizers.Replace(Regex(r"\s*\n\s*"), LINE_BREAK),
            normalizers.Replace(Regex(r"\s+"), "" if across_spaces else " "),
        ]
    )


def _plain(text: str) -> str:
    if not text.isascii():
        parts = unicodedata.normalize("NFD", text)
        text = unidecode("".join(c for c in parts if not unicodedata.category(c).startswith("M")).lower())
    return text.lower()  # transliteration can bring capitals back


class Vocabulary:
    """Ids are positions in `tokens`, and never change. With `bpe`, merges are replayed in order."""

    def __init__(self, *, across_spaces: bool, bpe: bool = False) -> None:
        self._across_spaces, self._bpe = across_spaces, bpe
        symbols = [s.replace(" ", "Ġ") if bpe else s for s in alphabet(across_spaces=across_spaces)]
        self.tokens = [*SPECIAL.values(), *symbols]
        self.ids = {token: number for number, token in enumerate(self.tokens)}
        self.merges: list[Pair] = []
        self.parents: dict[int, Pair] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def merge(self, first: int, second: int) -> int:
        """The id of the two joined, which is new unless another pair already spelled it."""
        self.merges.append((first, second))
        if (token := self.tokens[first] + self.tokens[second]) not in self.ids:
            self.parents[len(self)], self.ids[token] = (first, second), len(self)
            self.tokens.append(token)
        return self.ids[token]

    def tokenizer(self) -> Any:
        core = self._core()
        core.normalizer = normaliser(across_spaces=self._across_spaces)
        return PreTrainedTokenizerFast(tokenizer_object=core, **SPECIAL, pad_token=SPECIAL["eos_token"])

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Normalised lines, each after its [BOS]: what `tokenizer` gives, without normalising again."""
        return [row.ids for row in self._core().encode_batch_fast([LINE_BREAK + line for line in lines])]

    def word_counts(self, lines: Iterable[str]) -> Counter[tuple[int, ...]]:
        """The words that BPE merges within, as they are now cut."""
        core, counts = self._core(), Counter[tuple[int, ...]]()
        for word, count in Counter(w for line in lines for w in re.findall(_WORDS, line)).items():
            counts[tuple(core.encode(word).ids)] += count
        return counts

    def _core(self) -> Tokenizer:
        unknown = SPECIAL["unk_token"]
        if not self._bpe:
            core = Tokenizer(models.WordLevel(self.ids, unk_token=unknown))
            pattern = longest_match([LINE_BREAK, *self.tokens[len(SPECIAL) :]])
            core.pre_tokenizer = pre_tokenizers.Split(Regex(rf"{pattern}|[\s\S]"), "isolated")
            core.decoder = decoders.Fuse()
            return core
        merges = [(self.tokens[first], self.tokens[second]) for first, second in self.merges]
        # With ignore_merges, a word that is a token is taken whole, as the line break must be.
        core = Tokenizer(models.BPE(self.ids, merges, unk_token=unknown, ignore_merges=True))
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(_WORDS), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        core.decoder = decoders.ByteLevel()
        return core


def longest_match(tokens: Iterable[str]) -> str:
    """A pattern shaped as the tokens' prefix tree, so its cost does not grow with their number."""
    rests = defaultdict(list)
    for token in tokens:
        rests[token[0]].append(token[1:])
    branches = []
    for first, after in rests.items():
        longer = f"(?:{longest_match(filter(None, after))})" if any(after) else ""
        branches.append(re.escape(first) + longer + ("?" if longer and "" in after else ""))
    return "|".join(branches)
