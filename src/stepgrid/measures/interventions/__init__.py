"""What in a model causes a behaviour, and how its loss depends on its weights."""

from stepgrid.measures.interventions._ablation import (
    Ablation,
    checked_text,
    read_text_for_means,
    require_heads,
)
from stepgrid.measures.interventions._gradients import Gradients, Sharpness
from stepgrid.measures.interventions._head_ablation import HeadAblation
from stepgrid.measures.interventions._patching import Patching
