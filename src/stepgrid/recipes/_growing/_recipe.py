"""The recipe of `stepgrid train growing-tokens`."""

from dataclasses import MISSING, dataclass

from stepgrid._support import flag, one_of, real, text, whole
from stepgrid.errors import InputError
from stepgrid.recipes._options import PathLike, option, source
from stepgrid.recipes._recipe import Recipe

_STEPWISE = ("bpe-prefixes", "bpe-slices")


@dataclass(frozen=True, kw_only=True)
class GrowingTokens(Recipe):
    """Train a GPT-2 from characters, merging the tokens that it most strongly associates."""

    _name = "growing-tokens"
    _trainer_class = "stepgrid.recipes._growing._trainer:GrowingTrainer"
    _libraries = ("unidecode",)

    corpus: PathLike = option(MISSING, source, "a text file, JSON Lines, or a folder", positional=True)
    field: str = option("text", text, "the key of the text in JSON Lines")
    vocabulary: str = option(
        "grown",
        one_of("grown", "characters", "bpe", *_STEPWISE),
        "grown, or a baseline: characters, bpe, bpe-prefixes or bpe-slices",
    )
    tokenizer: PathLike | None = option(None, source, "a fixed one instead: a folder or a hub repo")
    vocab_update_steps: int | None = option(
        None, whole(1), "steps a round (default: a tenth of steps, or else an epoch of characters)"
    )
    steps: int | None = option(None, whole(1), "optimizer steps (default: 10 rounds)")
    merges: int = option(50, whole(1), "new tokens a round")
    growth: str = option("linear", one_of("linear", "exponential"), "of stepwise BPE: linear or exponential")
    max_vocab_size: int = option(30_000, whole(76), "no vocabulary grows past it")
    min_frequency: int = option(15, whole(1), "of a pair that BPE merges")
    across_spaces: bool = option(False, flag, "delete whitespace, so that tokens can span words")
    drop_titles: bool = option(False, flag, "leave out lines that start with =")
    lines_per_round: int | None = option(None, whole(1), "draw so many anew each round (default: all)")
    sequence_length: int = option(512, whole(2), "tokens a row")
    width: int = option(512, whole(1), "of the model; its MLP is four times as wide")
    layers: int = option(6, whole(1), "of the model")
    heads: int = option(8, whole(1), "of attention")
    dropout: float = option(0.1, real(below=1), "in training")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width={self.width} must be a multiple of heads={self.heads}.")
        if self.tokenizer and self.vocabulary != "grown":
            raise InputError("Give tokenizer or vocabulary, not both.")
        applies = {
            "merges": self._changes_vocabulary and self.growth == "linear",
            "growth": self.vocabulary in _STEPWISE,
            "max_vocab_size": self._changes_vocabulary or self.vocabulary == "bpe",
            "min_frequency": self.vocabulary.startswith("bpe"),
        }
        for name, used in applies.items():
            if not used and getattr(self, name) != getattr(GrowingTokens, name):
                raise InputError(f"{name} has no effect on this kind of vocabulary. Leave it out.")

    @property
    def _changes_vocabulary(self) -> bool:
        return not self.tokenizer and self.vocabulary in ("grown", *_STEPWISE)
