"""Changes to a checkpoint's model, for `grid.transform`. Every task then runs on the changed model.

To write your own, subclass `Transform`, or give a plain function: see docs/interventions.md.
"""

from stepgrid.measures import Edit
from stepgrid.transforms._activations import Ablate, Steer
from stepgrid.transforms._applying import apply_transform, prepared_copy
from stepgrid.transforms._merging import Average, Interpolate
from stepgrid.transforms._perturbing import Noise, Quantize
from stepgrid.transforms._transform import Transform

__all__ = ["Ablate", "Average", "Edit", "Interpolate", "Noise", "Quantize", "Steer", "Transform"]
