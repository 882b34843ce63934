"""The table that built-in measures give as `Description.item_text`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stepgrid.measures._choice_metrics import AnswerKey
from stepgrid.results import apart_from


def item_text(
    doc_ids: Sequence[int],
    prompts: Sequence[str],
    choices: Sequence[Sequence[str]],
    answer_key: AnswerKey | None,
    own: pd.DataFrame,
) -> pd.DataFrame:
    """`own` has the data's own columns. Where several choices are right, `gold` is the first."""
    text = pd.DataFrame({"doc_id": doc_ids, "prompt": pd.Series(prompts, dtype=object)})
    if any(choices):
        text["choices"] = list(map(list, choices))
    if answer_key and answer_key.gold.any():
        text["gold"] = np.where(answer_key.gold.any(1), answer_key.gold.argmax(1), np.nan)
    own = own.rename(columns=str).reset_index(drop=True)
    own = own.loc[:, ~own.columns.duplicated()]
    return text.join(own.rename(columns=apart_from(["doc_id", "prompt", "choices", "gold"], own.columns)))
