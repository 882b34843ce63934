"""Writing text, in stepgrid's own loop where that is exact, and otherwise in transformers'."""

from stepgrid.scoring.generation._generation import Decoding, generate
from stepgrid.scoring.generation._own_decoding import options_see_padding
