"""Token ids in; log-probabilities, text, states and gradients out. No tasks, files or Dask."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.scoring.plan import (
    SAMPLING_METHOD,
    Bools,
    Edit,
    Floats,
    Ints,
    MaskedRequest,
    Request,
    RowPlan,
    TokenLogprobs,
    TreePlan,
    Window,
    cells_of,
    flatten,
    offsets_of,
    windows_of_requests,
)

if TYPE_CHECKING:
    from stepgrid.scoring._calling import additive_mask, logits_at, padded
    from stepgrid.scoring._confirming import NotFiniteError, require_finite
    from stepgrid.scoring._torch_state import default_torch_state
    from stepgrid.scoring.backends import (
        Backend,
        StoredWeight,
        choose_backend,
        fast_inference,
        replace_weights,
        weights_of,
    )
    from stepgrid.scoring.edits import Editor, EditsInTurn, Places, Trace, require_token_by_token, traces
    from stepgrid.scoring.generation import Decoding, generate, options_see_padding
    from stepgrid.scoring.likelihood import (
        CausalScorer,
        MaskedScorer,
        PrefixScorer,
        Scorer,
        Seq2SeqScorer,
        require_custom_masks,
        score_with_gradients,
    )
    from stepgrid.scoring.states import (
        LayerBatch,
        Predictions,
        SpilledStates,
        TextBatch,
        full_widths,
        read_layers,
        read_windows,
    )

__getattr__ = lazy_exports(__name__)
