"""Held-out losses: on text, token ids, corrupted spans and targets."""

from stepgrid.measures.losses._span_loss import SpanLoss
from stepgrid.measures.losses._target_loss import TargetLoss
from stepgrid.measures.losses._text_loss import TextLoss
from stepgrid.measures.losses._token_loss import TokenLoss
