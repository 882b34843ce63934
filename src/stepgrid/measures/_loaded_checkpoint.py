"""A checkpoint as a measure sees it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from stepgrid import scoring
from stepgrid._support import quiet
from stepgrid.checkpoints import Checkpoint
from stepgrid.errors import InputError, RunError
from stepgrid.measures._options import Options
from stepgrid.measures._scores import Generations, Scores
from stepgrid.measures._text_reader import LEFT_TO_RIGHT, Reader, TextToRead, batches_of_text, needs_states
from stepgrid.measures._text_scorer import TextScorer, as_ids, sequence_of
from stepgrid.runtime import Access
from stepgrid.scoring import Edit, Request, windows_of_requests

if TYPE_CHECKING:
    import torch


T = TypeVar("T")


class LoadedCheckpoint:
    """What `Measure.run` is given. A sweep makes these, and each part loads on its first use.

    A measure may change whatever it is given. No other cell sees the change.
    """

    def __init__(
        self,
        access: Access,
        task_key: Hashable,
        options: Options,
        *,
        reference: "LoadedCheckpoint | None" = None,
        reading: "tuple[TextToRead, Callable[[LoadedCheckpoint], Reader]] | None" = None,
        parents: Callable[[], Iterator[Mapping[str, "torch.Tensor"]]] = lambda: iter(()),
    ) -> None:
        self._access, self._shared, self._reference = access, access.shared, reference
        self._task_key, self._options = task_key, options
        self._text_scorer = TextScorer(access, task_key, options)
        self._reading, self._parents = reading, parents

    def __repr__(self) -> str:
        return f"LoadedCheckpoint({self._shared.spec.name})"

    @property
    def family(self) -> str:
        return self._shared.spec.family

    @property
    def size(self) -> str:
        return self._shared.spec.size

    @property
    def seed(self) -> int:
        return self._shared.spec.seed

    @property
    def step(self) -> int:
        return self._shared.spec.step

    @property
    def model_name(self) -> str:
        """Such as 'EleutherAI/pythia-14m', for messages."""
        return self._shared.spec.model_name

    @property
    def config(self) -> Any:
        """The transformers config."""
        return self._access.config

    @property
    def kind(self) -> str:
        """One of "causal", "prefix", "masked" and "seq2seq"."""
        return self._shared.kind

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads at once, or the sweep's `max_length`."""
        return self._text_scorer.max_length

    @property
    def vocabulary_size(self) -> int:
        """How many tokens the model chooses among, which can be more than the tokenizer has."""
        return self._access.scorer().head.vocabulary

    @property
    def start_token_id(self) -> int:
        """The token before a text's first: the tokenizer's BOS, or else its EOS."""
        return self._text_scorer.encoder.start

    @property
    def device(self) -> "torch.device":
        return self._shared.device

    @property
    def batch_size(self) -> int | None:
        """The most rows that the caller allows in a forward pass, or None for no limit."""
        return self._shared.options.batch_size

    @property
    def log_samples(self) -> bool:
        """Whether `Result.samples` will be kept."""
        return self._options.log_samples

    @property
    def model(self) -> Any:
        """The transformers model, in eval mode and on `device`. Changes to it show in this cell's scores."""
        return self._access.model

    @property
    def tokenizer(self) -> Any:
        """The transformers tokenizer. Changing it does not affect the scorer."""
        return self._access.tokenizer

    @property
    def reference(self) -> "LoadedCheckpoint":
        """The checkpoint that the measure's `reference` field names."""
        if self._reference is None:
            raise RunError(
                "This measure has no reference. Give it a field such as `reference: str = 'last'`."
            )
        return self._reference

    def score(self, texts: Iterable[str | Sequence[str]]) -> Scores:
        """Score sentences, or (context, continuation) pairs, by lm-eval's rules.

        A sentence is scored whole, after the tokenizer's BOS or EOS token. In a pair only the
        continuation is scored, and it usually starts with a space. Pass all texts in one call: what
        they share is then computed once, and they are tokenised once for all checkpoints.
        """
        with quiet():
            return self._text_scorer.pairs(texts)

    def score_documents(
        self, documents: Iterable[str], *, window: int | None = None, special_tokens: bool = True
    ) -> Scores:
        """Score every token of texts of any length, in the windows of lm-eval's rolling log-likelihood.

        Args:
            window: In tokens; by default `max_length`.
            special_tokens: Whether those that the tokenizer adds are kept, and scored.
        """
        require_context_length(self, window)
        with quiet():
            return self._text_scorer.documents(documents, window, special_tokens)

    def score_tokens(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Scores:
        """Score (context, continuation) pairs of token ids. Each pair must fit the model."""
        return self._text_scorer.token_ids(pairs)

    def generate(
        self,
        prompts: Iterable[str],
        *,
        max_new_tokens: int = 32,
        until: str | Sequence[str] = (),
        seed: int = 1234,
        **options: Any,
    ) -> Generations:
        """Continue each prompt, greedily unless `do_sample=True`, until a stop string or the EOS token.

        `options` go to transformers' `generate`.
        """
        with quiet():
            stops = [until] if isinstance(until, str) else until
            return self._text_scorer.generate(prompts, max_new_tokens, stops, seed, options)

    def predict(self, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Iterator["scoring.TextBatch"]:
        """As `score_tokens`, but batch by batch and with whole distributions. The batches have no states."""
        if self.kind not in LEFT_TO_RIGHT:
            raise RunError(
                f"Only a causal or prefix model predicts the next token, but this one is {self.kind}."
            )
        requests, any_width = self._text_scorer.requests_of(pairs), range(self.max_length + 1)
        windows = windows_of_requests(requests, range(len(requests)), any_width)
        return scoring.read_windows(self._text_scorer.scorer(), windows, with_states=False)

    def read(self) -> Any:
        """The measure's `reader`, once it has been given every batch of the text that the measure `reads`."""
        if self.has_read:
            ahead = self._shared.done_ahead.pop(self._task_key)
            self._text_scorer.note_scored(ahead.how)
            return ahead.reader
        if self._reading is None:
            raise RunError("To call checkpoint.read(), have `describe` return Description(reads=documents).")
        text, new_reader = self._reading
        reader = new_reader(self)
        for batch in batches_of_text(self._text_scorer, text, with_states=needs_states(reader)):
            reader.add(batch)
        return reader

    @property
    def has_read(self) -> bool:
        """Whether `read` will cost nothing, since its pass has been made together with other measures."""
        return self._task_key in self._shared.done_ahead and not self._may_have_changed_a_model()

    def _may_have_changed_a_model(self) -> bool:
        return any(checkpoint._is_edited for checkpoint in (self, self._reference) if checkpoint)

    @property
    def _is_edited(self) -> bool:
        return self._access.may_have_changed_model or bool(self._shared.edit_blocks)

    def read_again(self, batch: "scoring.TextBatch") -> "scoring.TextBatch":
        """This model's states and predictions for the windows of another's batch. Use it on `reference`.

        A reference that serves many steps reads each window once, and keeps the result on disk.
        """
        if (width := batch.windows[0].width) > self.max_length:
            raise InputError(
                f"The text is read in windows of {width} tokens, but {self.model_name} takes at most "
                f"{self.max_length}. Give a sequence_length below that."
            )
        states = scoring.SpilledStates(None) if self._is_edited else self._shared.spilled_states
        return states.read(self._text_scorer.scorer(), batch.windows)

    def layers(
        self,
        texts: Iterable[str] | Iterable[Sequence[int]],
        *,
        attention: bool | Callable[[Any], Any] = False,
    ) -> Iterator["scoring.LayerBatch"]:
        """Each layer's states, and its attention if asked, for texts or rows of token ids, batch by batch.

        A text longer than `max_length` is cut into several rows. Of an encoder-decoder, these are the
        encoder's layers. The output head is not computed.

        Args:
            attention: True for the weights, or a function that makes something smaller of one layer's. It
                is applied at once, so that only one layer's weights are ever held.
        """
        texts = list(sequence_of(texts))
        if all(isinstance(text, str) for text in texts):
            with quiet():
                rows, text_ids, _ = self._text_scorer.encoder.rows(texts)
        else:
            rows, text_ids = list(map(as_ids, texts)), list(range(len(texts)))
            require_context_length(self, max(map(len, rows)))
        self._text_scorer.note_rows(lambda: rows)
        for batch in scoring.read_layers(self._access.scorer(), rows, text_ids, attention=attention):
            self.check_cancelled()
            yield batch

    @property
    def places(self) -> "scoring.Places":
        """Which layers have which of the places that an `Edit` can name, and how many heads."""
        return self._access.places

    def editing(self, *edits: Edit) -> AbstractContextManager[None]:
        """Within the block, all that is scored, read or generated has these edits, and so has `model`.

        An edit gets whichever tokens share a pass, which may include padding and probes. So it must go by
        each token's own values and position alone. In return it keeps every shortcut of the scorer.
        """
        self._access.n_unentered_edits += 1
        return self._editing(edits)

    @contextmanager
    def _editing(self, edits: Sequence[Edit]) -> Iterator[None]:
        self._access.n_unentered_edits -= 1
        with self._access.editing(edits):
            yield

    def under_each(self, edits: Sequence[Edit], work: Callable[[], T]) -> list[T]:
        """What `work` returns with one edit at a time, as if in `editing`.

        If it scores the same texts each time, the layers below an edit are computed once, and a pass takes
        many edits.
        """
        self._text_scorer.scorer()
        return self._access.under_each(list(edits), work)

    def trace(
        self, rows: Iterable[Sequence[int]], keep: Iterable[tuple[str, int]] = ()
    ) -> Iterator["scoring.Trace"]:
        """The values at some places for rows of token ids, batch by batch. Each batch can be run with edits.

        Args:
            keep: Each a place and a layer, such as ("head", 3).
        """
        ids = list(map(as_ids, sequence_of(rows)))
        if not (ids and all(ids)):
            raise RunError("Give at least one row to trace, and at least one token in each.")
        require_context_length(self, max(map(len, ids)))
        return scoring.traces(self._text_scorer.scorer(), self.places, ids, list(keep))

    def score_with_gradients(
        self, texts: Iterable[str | Sequence[Any]], *, twice: bool = False
    ) -> tuple["torch.Tensor", ...]:
        """For each text, its tokens' log-probabilities, as a tensor that depends on `model`'s parameters.

        Work with them under `torch.enable_grad()`. All of the texts' activations are held at once.

        Args:
            texts: As for `score`, or pairs of token ids as for `score_tokens`.
            twice: Whether the gradient will be differentiated in turn, which takes a slower attention.
        """
        _ = self.model  # Its weights are plain tensors from then on, and the scorer runs that very model.
        with quiet():
            requests = self._text_scorer.requests_of_any(texts)
        return scoring.score_with_gradients(self._text_scorer.scorer(), requests, twice=twice)

    def windows(self, documents: Iterable[str], *, window: int | None = None) -> list[Request]:
        """The (context, continuation) pairs of token ids in which `score_documents` scores these."""
        require_context_length(self, window)
        with quiet():
            return self._text_scorer.encoder.documents(tuple(sequence_of(documents)), window).requests

    def parents(self) -> Iterator[Mapping[str, "torch.Tensor"]]:
        """In a transform: the state dict of each checkpoint that its `parents` named. Take them in turn."""
        return self._parents()

    def per_tokenizer(self, name: Hashable, build: Callable[[], T]) -> T:
        """What `build` returns, worked out once on each worker for all checkpoints that share a tokenizer."""
        with quiet():
            values = self._shared.tokenizer_cache.values
        return self._access.remembered(values, (self._task_key, name), build)

    def per_checkpoint(self, name: Hashable, build: Callable[[], T]) -> T:
        """What `build` returns, worked out once for as long as this checkpoint is held.

        A worker holds a run's reference from one step to the next, so use this on `reference`.
        """
        editors = tuple(block.editor for block in self._shared.edit_blocks)
        return self._access.remembered(self._shared.values, (self._task_key, name, editors), build)

    def private_copy(self) -> Checkpoint:
        """A `Checkpoint` with a model and a tokenizer of its own, which may be changed in any way."""
        return self._access.private_copy()

    def warn(self, message: str) -> None:
        """Warn the caller, once for the whole sweep, even from another machine."""
        self._shared.fetched.notices.append(message)

    def check_cancelled(self) -> None:
        """Stop here if the sweep has been called off. Call it now and then in a long loop."""
        self._shared.runtime.cancellation.check()


def require_context_length(checkpoint: LoadedCheckpoint, length: int | None) -> None:
    if length and length > checkpoint.max_length:
        raise context_too_long(length, checkpoint.max_length, checkpoint.model_name)


def context_too_long(length: int, most: int, model: str) -> InputError:
    return InputError(
        f"The task needs windows of {length} tokens, but {model} takes at most {most}. "
        "Lower sequence_length, or shorten any rows of token ids."
    )
