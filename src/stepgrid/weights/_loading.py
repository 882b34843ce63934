"""Turn fetched files into a model and a tokenizer, refusing any that is not whole."""

import json
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers import modeling_utils
from transformers.models.auto import modeling_auto

from stepgrid._support import (
    PROCESS_SETTINGS_LOCK,
    collecting_rarely,
    digest,
    listing,
    logger,
    patched,
    quiet,
    reason,
)
from stepgrid.errors import InputError, RunError, StepgridError
from stepgrid.weights import _adapters, _file_names, _users_models, hub
from stepgrid.weights._fetch import Fetched, Part
from stepgrid.weights._lengths import without_memory_of_lengths
from stepgrid.weights._location import Branch, Location
from stepgrid.weights.formats import format_of, renamings, unsafe_pickle, unwrapped

# Stored in the model's body but rightly unused: BERT's pooler, and buffers of older transformers.
SPARE = re.compile(r"pooler|\.(attn|attention)\.(masked_)?bias$|inv_freq|position_ids|causal_mask")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' logs and progress bars. Loading also borrows torch's default dtype."""
    with PROCESS_SETTINGS_LOCK, quiet(), collecting_rarely(), _reading_without_mapping():
        previous = transformers.utils.logging.set_tqdm_hook(
            lambda make_bar, arguments, options: make_bar(*arguments, **options | {"disable": True})
        )
        try:
            yield
        finally:
            transformers.utils.logging.set_tqdm_hook(previous)


@contextmanager
def _reading_without_mapping() -> Iterator[None]:
    """If a trainer saves over a file that is mapped into memory, the next use of it kills the process.

    transformers' own `disable_mmap` holds each file twice over, and leaves pickles mapped.
    """

    def open_for_reading(*arguments: Any, **options: Any) -> Any:
        return safetensors.safe_open(*arguments, **options | {"backend": "pread"})

    with (
        patched(modeling_utils, "safe_open", open_for_reading),
        patched(modeling_utils, "is_zipfile", lambda _: False),  # It maps only those that are.
    ):
        yield


def kind_of(config: Any) -> str:
    """'causal', 'prefix', 'masked' or 'seq2seq'."""
    architectures = " ".join(config.architectures or [])
    if config.is_encoder_decoder and "ForCausalLM" not in architectures:
        return "seq2seq"
    if "ForMaskedLM" in architectures or (
        config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and not (getattr(config, "is_decoder", False) or getattr(config, "causal", False))
    ):
        return "masked"
    return "prefix" if getattr(config, "is_prefix_lm", False) else "causal"


def load_config(fetched: Fetched) -> Any:
    location = fetched.location
    if location.config or location.loader:
        return _given_config(location)
    part = _model_part(fetched)
    if not part.is_saved_model:
        return _recorded_config(location)
    if "config.json" not in part.hashes:
        raise RunError(
            f"{location.base or location.source} has no config.json, so it cannot be loaded. Give its "
            "config with config=."
        )
    return _load(fetched, transformers.AutoConfig, part)


def _recorded_config(location: Location) -> Any:
    if (fields := format_of(location).config()) is None:
        raise RunError(f"{location.source} does not say which model it is of. It may be incomplete.")
    return transformers.AutoConfig.for_model(**fields)


def _given_config(location: Location) -> Any:
    text = location.config or "{}"
    if "model_type" not in (fields := json.loads(text)):
        return _users_models.PlainConfig(**fields)
    try:
        with tempfile.TemporaryDirectory() as folder, quiet():
            Path(folder, "config.json").write_text(text)
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        if location.loader:  # Only its length is needed.
            logger.debug("transformers cannot read the config for %s. %s", location.source, reason(error))
            return _users_models.PlainConfig(max_position_embeddings=fields.get("max_position_embeddings"))
        raise InputError(
            f"transformers cannot read the config for {location.source}. Mend it, or give a load "
            f"function. {reason(error)}"
        ) from None


def peek_config(location: Location) -> Any:
    """A checkpoint's config with nothing else fetched or kept, or None if it cannot be had here."""
    source = location.base or location.source
    try:
        with tempfile.TemporaryDirectory() as folder, quiet():
            if location.config or location.loader:
                return _given_config(location)
            if isinstance(source, Branch):
                found = hub.resolve_branch(source.repo, source.revision, patient=False)
                source = Path(folder)
                found.download("config.json", source)
            if source.is_file():
                return _recorded_config(location)
            return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # Loading meets the same fault, and explains it.
        logger.debug("The config of %s could not be read ahead. %s", location.source, reason(error))
        return None


def count_parameters(config: Any) -> int | None:
    """With no weights. None if the model cannot be built here, or is not held in the dtype asked for."""
    if config is None or hasattr(config, "quantization_config"):
        return None
    try:
        return without_weights(config).num_parameters()
    except Exception as error:  # Each architecture has faults of its own.
        logger.debug("The parameters could not be counted from the config. %s", reason(error))
        return None


def _language_model_class(config: Any) -> Any:
    return {
        "masked": transformers.AutoModelForMaskedLM,
        "seq2seq": transformers.AutoModelForSeq2SeqLM,
    }.get(kind_of(config), transformers.AutoModelForCausalLM)


def package_of_model(config: Any) -> str:
    """The name of the package that defines it, which this imports."""
    with collecting_rarely():
        return _language_model_class(config)._model_mapping[type(config)].__module__.rpartition(".")[0]


def load_model(fetched: Fetched, device: torch.device, dtype: str = "float32", automatic: Any = None) -> Any:
    """In eval mode, on `device`. It is a language model, unless another Auto class is given."""
    load = partial(_load_whole_model, fetched, device, dtype, automatic)
    if not fetched.location.base:
        return without_memory_of_lengths(load())
    with quiet_transformers():
        return without_memory_of_lengths(_adapters.load_adapted(load, fetched.parts["model"].folder).eval())


def _load_whole_model(fetched: Fetched, device: torch.device, dtype: str, automatic: Any) -> Any:
    location, config = fetched.location, load_config(fetched)
    if location.loader:
        with quiet_transformers():
            module = _users_models.call_loader(location.loader, location.path, device, dtype)
        return _users_models.as_model(module, location.loader, config, kind_of(config), device)
    automatic = automatic or _language_model_class(config)
    options = {
        "config": config,
        "dtype": getattr(torch, dtype),
        "device_map": None if device.type == "cpu" else str(device),
        "ignore_mismatched_sizes": True,  # The report then names them.
        "output_loading_info": True,
    }
    part = _model_part(fetched)
    if part.is_saved_model and (location.base or ("config.json" in part.hashes and not location.model_key)):
        model, report = _load_saved_model(fetched, automatic, options)
    else:
        model, report = _load_trainer_state(location, automatic, options)
    check_report(location.base or location.source, model, report)
    return model.eval()


def _load_saved_model(fetched: Fetched, automatic: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    load = partial(_load, fetched, automatic, _model_part(fetched), weights_only=True, **options)
    model, report = load()
    if wrapped := [key for key in report["unexpected_keys"] if unwrapped(key) != key]:
        del model
        return load(key_mapping=renamings(wrapped))
    return model, report


def _load_trainer_state(location: Location, automatic: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    with quiet_transformers():
        empty = without_weights(options["config"], automatic)
        state = format_of(location).weights(options["config"], empty.state_dict().keys())
        words = getattr(options["config"].get_text_config(), "vocab_size", None)
        by_word = {name for name, weight in state.items() if weight.shape[:1] == (words,)}
        model, report = type(empty).from_pretrained(None, state_dict=state, **options)
    if heads := sorted(by_word.intersection(report["unexpected_keys"])):
        raise RunError(
            f"{location.source} has a head that its config has no place for: {listing(heads)}. Give a load "
            "function."
        )
    return model, report


def check_which_model(location: Location) -> None:
    """Refuses files in which the config's model is not found, or not alone. Damage is left to its cells."""
    try:
        with quiet_transformers():
            config, form = _given_config(location), format_of(location)
            expected = without_weights(config).state_dict().keys()
            form.keys_of_model(form.state(), config, expected)
    except InputError:
        raise
    except Exception as error:
        logger.debug("Which model is in %s could not be checked. %s", location.source, reason(error))


def without_weights(config: Any, automatic: Any = None) -> Any:
    """It is a language model, unless another Auto class is given."""
    with quiet_transformers(), torch.device("meta"):
        return (automatic or _language_model_class(config)).from_config(config, trust_remote_code=False)


def load_classifier(fetched: Fetched, device: torch.device) -> Any:
    """An encoder under a head for two classes, which is random unless the files hold one."""
    automatic = transformers.AutoModelForSequenceClassification
    options = {"num_labels": 2, "dtype": torch.float32, "weights_only": True, "output_loading_info": True}
    model, report = _load(fetched, automatic, _model_part(fetched), **options)
    body = f"{model.base_model_prefix}."
    missing = [key for key in report["missing_keys"] if key.startswith(body) and not SPARE.search(key)]
    check_report(fetched.location.source, model, report | {"missing_keys": missing})
    return model.to(device).eval()


def can_tokenize(fetched: Fetched) -> bool:
    return bool(_parts_with_tokenizer(fetched))


def tokenizer_id(fetched: Fetched) -> str:
    """Equal for checkpoints whose tokenizers load the same, given one type of model."""
    part = _tokenizer_part(fetched)
    code = [name for name in part.hashes if name.endswith(".py")]
    return digest({name: part.hashes[name] for name in _file_names.tokenizer_files(part.hashes) + code})


def load_tokenizer(fetched: Fetched) -> Any:
    part = _tokenizer_part(fetched)
    # A folder that holds only a vocabulary needs the model's config to say which class reads it.
    has_config = "config.json" in part.hashes or "tokenizer_config.json" in part.hashes
    options = {} if has_config else {"config": load_config(fetched)}
    tokenizer = _load(fetched, transformers.AutoTokenizer, part, **options)
    if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1 and tokenizer.vocab_files_names:
        raise _no_tokenizer(fetched)  # transformers makes up an empty one when files are missing
    return tokenizer


def _model_part(fetched: Fetched) -> Part:
    return fetched.parts.get("base") or fetched.parts["model"]


def _tokenizer_part(fetched: Fetched) -> Part:
    if not (parts := _parts_with_tokenizer(fetched)):
        raise _no_tokenizer(fetched)
    return parts[0]


def _parts_with_tokenizer(fetched: Fetched) -> list[Part]:
    roles = ["tokenizer"] if fetched.location.tokenizer else fetched.location.parts
    return [fetched.parts[r] for r in roles if _file_names.has_tokenizer(fetched.parts[r].hashes)]


def _no_tokenizer(fetched: Fetched) -> RunError:
    return RunError(
        f"{fetched.location.tokenizer or fetched.location.source} has no tokenizer. "
        "Name one with tokenizer=, as a folder or a hub repo."
    )


def _load(fetched: Fetched, automatic: Any, part: Part, **options: Any) -> Any:
    location = fetched.location
    try:
        with quiet_transformers():
            return automatic.from_pretrained(
                part.folder, trust_remote_code=location.trust_remote_code, **options
            )
    except (StepgridError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise RunError(
                f"{location.source} needs its own code to load. Read that code, and if you trust it, "
                "pass trust_remote_code=True."
            ) from None
        if isinstance(error, pickle.UnpicklingError):
            raise unsafe_pickle(location.source, error) from None
        raise RunError(f"{location.source} is corrupt or cannot be loaded. {reason(error)}") from error


def check_report(source: object, model: Any, report: dict[str, Any]) -> None:
    """transformers fills whatever does not fit with random numbers, and only logs it."""
    body = f"{model.base_model_prefix}."
    surplus = [k for k in report["unexpected_keys"] if k.startswith(body) and not SPARE.search(k)]
    faults = {
        "is missing weights": report["missing_keys"],
        "has weights of the wrong shape": [key for key, *_ in report["mismatched_keys"]],
        "has weights that its config has no place for": surplus,
    }
    for fault, keys in faults.items():
        if keys:
            raise RunError(f"{source} {fault}: {listing(sorted(keys))}.")
