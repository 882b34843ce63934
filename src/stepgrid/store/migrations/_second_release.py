"""Which stored cells may have got a wrong number from another cell, or from what their code read.

The first two releases had these faults. CHANGELOG.md describes them. Readers are warned of such cells, and a
sweep computes them again. A change of key would compute all others again too.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.results import CHECKPOINT, CURRENT_RULES, IMPORTED, RUN, place_of_weights
from stepgrid.suites import SUITES

# Plain transformers. No shortcut changed their numbers, whatever was taken to confirm it.
_PLAIN_TYPES = {
    *("bert", "roberta", "xlm-roberta", "distilbert", "electra", "albert", "deberta-v2", "modernbert"),
    *("gemma", "gemma2", "gemma3_text", "olmo", "olmo2", "olmo3", "phi", "qwen2", "qwen3", "smollm3"),
    *("t5", "mt5", "umt5", "bart", "bloom", "mpt", "gpt_neo", "gpt_neox", "gpt2", "opt", "llama", "mistral"),
}


Calls = Mapping[int, Mapping[str, Any]]


def may_be_wrong(cells: pd.DataFrame, records: pd.DataFrame, read_calls: Callable[[], Calls]) -> pd.Series:
    """For each cell. `records` are all those of their runs, among which they have the same index."""
    is_old = (records["rules"] != CURRENT_RULES) & (records["key"] != IMPORTED)
    old = records[is_old & (records["status"] == "done")]
    if not cells.index.isin(old.index).any():
        return pd.Series(False, cells.index)
    is_doubted = _ran_beside_suspect_code(old, read_calls()) | _shared_a_loaders_confirmation(old)
    is_public = old["family"].isin(list(SUITES)) & (old["commit"] != "")
    for _, run in old[~is_public].groupby(RUN, observed=True):
        is_doubted[run.index] |= _has_suspect_architecture(run)
    doubted = old.index[_with_groups(is_doubted, old)]
    return (cells["status"] == "done") & cells.index.isin(doubted)


def warn_about_doubts(cells: pd.DataFrame) -> None:
    if len(doubted := cells[cells["may_be_wrong"]]):
        warn(
            f"{counted(len(doubted), 'cell')} of {listing(doubted['task'].unique(), 3)} may be wrong, "
            "through a fault of the release that computed them. The coordinate may_be_wrong says which. Run "
            "the sweep again, which computes only those."
        )


def _ran_beside_suspect_code(old: pd.DataFrame, calls: Calls) -> pd.Series:
    is_doubted = pd.Series(False, old.index)
    for number, call in calls.items():
        if not (call.get("code") and (suspects := call.get("suspects"))):
            continue
        is_of_call = old["sweep"] == number
        is_doubted |= is_of_call & old["stored_as"].isin(list(call["code"])) & _ran_on_a_gpu(old)
        had_company = old.loc[is_of_call, "stored_as"].nunique() > 1
        own_faults = suspects["read"] + (suspects["share_a_pass"] if had_company else [])
        is_doubted |= is_of_call & old["stored_as"].isin(own_faults)
        for editor in suspects["edit"]:
            is_doubted |= is_of_call & (old["stored_as"] != editor) & (old["method"] != "")
    return is_doubted


def _shared_a_loaders_confirmation(old: pd.DataFrame) -> pd.Series:
    """A model from `load=` took whatever had been confirmed of one that was loaded in another way."""
    loaders = old["version"].map(lambda version: version.partition("+load-")[2]).astype(str)
    ways_in_sweep = loaders.groupby(old["sweep"]).transform("nunique")
    return (loaders != "") & (ways_in_sweep > 1) & (old["path"] != "")


def _has_suspect_architecture(run: pd.DataFrame) -> pd.Series:
    config = _config_of(run)
    rotary = json.dumps([config.get("rope_parameters"), config.get("rope_scaling")])
    is_rwkv = config.get("model_type") == "rwkv"  # It mixes up the rows of a batch as it generates.
    if is_rwkv or config.get("tie_last_hidden_states") is False or '"longrope"' in rotary:
        return pd.Series(True, run.index)

    is_doubted = pd.Series(False, run.index)
    if not config or '"dynamic"' in rotary:  # It keeps a state only past the length that it states.
        is_doubted |= run["variant"].map(lambda variant: '"max_length"' in variant).astype(bool)
    if config.get("model_type") not in _PLAIN_TYPES:
        # Weights of zero at the start confirmed anything. Nearly all that was packed is of a plain type.
        took_shortcut = run["path"].isin(["padded", "packed"] if config else ["padded"])
        follows_start = (run["step"] > 1) & run["sweep"].isin(run.loc[run["step"] <= 1, "sweep"])
        is_doubted |= took_shortcut & follows_start
        is_doubted |= bool(config) & _ran_on_a_gpu(run)  # It may have convolutions.
    return is_doubted


def _ran_on_a_gpu(cells: pd.DataFrame) -> pd.Series:
    """There, TensorFloat-32 stayed on for convolutions, and for users' code if the caller had it on."""
    return ~cells["device"].isin(["", "cpu", "mps"])


def _config_of(run: pd.DataFrame) -> dict[str, Any]:
    """Empty if this machine has none of the run's configs. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    for source, commit in run[["source", "commit"]].drop_duplicates().itertuples(index=False):
        place = place_of_weights(source)
        with suppress(OSError, ValueError):
            if not commit:
                return json.loads(Path(place, "config.json").read_bytes())
            cached = try_to_load_from_cache(place.partition("@")[0], "config.json", revision=commit)
            if isinstance(cached, str):
                return json.loads(Path(cached).read_bytes())
    return {}


def _with_groups(is_doubted: pd.Series, old: pd.DataFrame) -> pd.Series:
    """A group is in doubt wherever one of its members is."""
    members = {about: json.loads(about or "{}").get("member_keys", []) for about in old["about"].unique()}
    checkpoints = pd.MultiIndex.from_frame(old[CHECKPOINT])
    while True:
        found = is_doubted.copy()
        for about, keys in members.items() if is_doubted.any() else ():
            with_doubted_member = checkpoints[(is_doubted & old["key"].isin(keys)).to_numpy()]
            found |= (old["about"] == about) & checkpoints.isin(with_doubted_member)
        if found.equals(is_doubted):
            return found
        is_doubted = found
