"""Every format, in the order in which they are tried."""

from stepgrid.weights._location import Location
from stepgrid.weights.formats._deepspeed import DeepSpeed, ModelParallel
from stepgrid.weights.formats._distributed import DistributedCheckpoint
from stepgrid.weights.formats._format import Format
from stepgrid.weights.formats._gpt import GptFile
from stepgrid.weights.formats._litgpt import LitGpt
from stepgrid.weights.formats._nanochat import Nanochat
from stepgrid.weights.formats._olmo_core import OlmoCore
from stepgrid.weights.formats._state_files import StateFile
from stepgrid.weights.formats._transformers import AccelerateState, SavedModel

# The first that recognises a path has it. `StateFile` takes any file, so other formats of files go before it.
FORMATS: list[type[Format]] = [
    AccelerateState,
    SavedModel,
    Nanochat,
    GptFile,
    StateFile,
    LitGpt,
    OlmoCore,
    DistributedCheckpoint,
    ModelParallel,
    DeepSpeed,
]


def format_of(location: Location) -> Format:
    """A folder that is of no format counts as one of transformers' that lacks its weights."""
    candidates = (form(location) for form in FORMATS)
    return next((form for form in candidates if form.is_recognised()), None) or SavedModel(location)
