"""Back ends own placement, precision and kernels. `reference` is the plain one, and confirms the others."""

from stepgrid.scoring.backends._choosing import choose_backend
from stepgrid.scoring.backends._cpu import fast_inference
from stepgrid.scoring.backends._cpu_head import FusedSoftmax
from stepgrid.scoring.backends._reference import Backend, RoundingOtherwise
from stepgrid.scoring.backends._stored_weights import StoredWeight, replace_weights, weights_of
