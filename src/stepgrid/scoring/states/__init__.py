"""What is inside a model: each layer's states, attention and predictions."""

from stepgrid.scoring.states._layers import MOST_TOKENS_WITH_STATES, LayerBatch, read_layers
from stepgrid.scoring.states._predictions import Predictions
from stepgrid.scoring.states._reading import TextBatch, full_widths, read_windows
from stepgrid.scoring.states._spill import SpilledStates
