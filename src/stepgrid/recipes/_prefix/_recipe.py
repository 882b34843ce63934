"""The recipes of `stepgrid train span-corruption` and `stepgrid train multitask`."""

from dataclasses import MISSING, dataclass

from stepgrid._support import flag, one_of, real, text, whole
from stepgrid.corpora import FLAT_TYPES, Lengths
from stepgrid.errors import InputError
from stepgrid.recipes._options import PathLike, option, source
from stepgrid.recipes._recipe import Recipe

_MODEL = "a checkpoint's folder, a hub repo, or repo@revision"
_LENGTH = "tokens a row, input and target together"


@dataclass(frozen=True, kw_only=True)
class SpanCorruption(Recipe):
    """Adapt a causal model into a prefix language model, by teaching it to restore hidden spans."""

    _name = "span-corruption"
    _trainer_class = "stepgrid.recipes._prefix._spans:SpanTrainer"

    corpus: PathLike = option(MISSING, source, "text, or a .bin or .idx file of token ids", positional=True)
    model: PathLike = option(MISSING, source, _MODEL)
    sequence_length: int = option(512, whole(1), _LENGTH)
    noise_density: float = option(0.15, real(below=1), "the share of tokens that is hidden")
    mean_span_length: float = option(3.0, real(1), "in tokens")
    sentinels: int = option(100, whole(1), "to add to the tokenizer; a row needs one for each span")
    field: str = option("text", text, "the key of the text in JSON Lines")
    token_dtype: str | None = option(
        None, one_of(*FLAT_TYPES), "of a token file that does not record its own"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (spans := self._lengths.spans) > self.sentinels:
            raise InputError(f"A row has {spans} spans, but sentinels={self.sentinels}. Raise it.")

    @property
    def _lengths(self) -> Lengths:
        return Lengths.of(self.sequence_length, self.noise_density, self.mean_span_length)


@dataclass(frozen=True, kw_only=True)
class Multitask(Recipe):
    """Fine-tune on packed inputs and targets, with the loss on the targets alone."""

    _name = "multitask"
    _trainer_class = "stepgrid.recipes._prefix._multitask:MultitaskTrainer"

    examples: PathLike = option(
        MISSING, source, "a table of input and target, or the prefix of a Megatron pair", positional=True
    )
    model: PathLike = option(MISSING, source, _MODEL)
    sequence_length: int = option(512, whole(1), _LENGTH)
    prefix: bool = option(True, flag, "read each input in both directions; otherwise the result is causal")
