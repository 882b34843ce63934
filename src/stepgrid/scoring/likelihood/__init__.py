"""Scorers: from a plan to the log-probability of each token, for each kind of model."""

from stepgrid.scoring.likelihood._causal import CausalScorer
from stepgrid.scoring.likelihood._conditional import PrefixScorer, Seq2SeqScorer, require_custom_masks
from stepgrid.scoring.likelihood._gradients import (
    differentiating,
    logprobs_with_gradients,
    score_with_gradients,
)
from stepgrid.scoring.likelihood._masked import MaskedScorer
from stepgrid.scoring.likelihood._scorer import Batch, Scored, Scorer
