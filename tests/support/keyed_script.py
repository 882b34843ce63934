"""The files of a user's script, whose function reads every kind of value that a key must follow."""

SOURCE = """
import dataclasses, functools, re
import numpy as np, pandas as pd, torch
import helper

WORDS, ARRAY, TENSOR, UNUSED = {"cat", "dog", "eel"}, np.arange(3000), torch.ones(2), 5
FRAME, PATTERN = pd.DataFrame({"a": ["p", "q"]}), re.compile("ab+")

@dataclasses.dataclass
class Probe:
    layer: int = 1
    def read(self): return self.layer + 10

@functools.lru_cache
def cached(n): return n * 20 if n < 2 else cached(n - 1)

def make(scale):
    @torch.no_grad()
    def measure(checkpoint, power=30):
        import late
        inside = [word in {"x", "y", "z"} for word in WORDS]
        values = scale, power, inside, ARRAY, TENSOR, FRAME, PATTERN
        return values, Probe().read(), cached(1), helper.f(), late.VALUE
    return measure

function = make(40)
"""
FILES = {
    "script": SOURCE,
    "helper": "OFFSET = 50\ndef f(): return OFFSET\ndef other(): return 60",
    "late": "VALUE = 70",
}
