"""Python runs this as it starts, in every process of `make test`.

The tests start scores of processes that import torch and transformers. At the usual threshold, each spends
seconds of that in searching for garbage.
"""

import gc

gc.set_threshold(100_000)
