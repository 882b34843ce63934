"""The settings that an lm-eval result file records, so that results under different ones stay apart."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepgrid._support import digest
from stepgrid.interop._run_paths import step_in
from stepgrid.results import CellResult

# lm-eval's names for the seeds, `evaluate`'s, and their defaults.
_SEEDS = [
    ("random_seed", "random_seed", 0),
    ("numpy_seed", "numpy_random_seed", 1234),
    ("torch_seed", "torch_random_seed", 1234),
    ("fewshot_seed", "fewshot_random_seed", 1234),
]
# Arguments of the model that can change its scores. Any that is given is a setting.
_OF_THE_MODEL = (
    *("add_bos_token", "prefix_token_id", "max_length", "truncation", "max_gen_toks", "backend"),
    *("think_end_token", "enable_thinking", "chat_template_args", "softmax_dtype", "mixed_precision_dtype"),
    *("load_in_8bit", "load_in_4bit", "quantization", "autogptq", "gptqmodel", "kv_cache_dtype"),
)
_WITH_FALSE = ("add_bos_token", "enable_thinking", "prefix_token_id")  # Here that, or 0, is no default.
# Any other field of a task, and any other argument of the model, is taken to be able to change a number.
_NOT_OF_THE_PROMPT = (
    "task",
    "task_alias",
    "tag",
    "group",
    "num_fewshot",
    "unsafe_code",
    "should_decontaminate",
    "doc_to_decontamination_query",
)
_CHANGES_NO_NUMBER = re.compile(
    r".*(batch|device|parallel|memory|cache|offload|trust_remote|accelerate|concurren|retries|timeout|url).*"
    r"|.*(pretrained|model|revision|path|dir|folder|file|checkpoint|ckpt|step|iteration).*"
    r"|dtype|load|peft|delta|token|seed|version|config_source|logits_cache|use_fast_tokenizer|attn_implementation"
)
# Every file has some value for these, so they go into a label only where values differ. Each comes with how
# many of a checkpoint's labels the results must share for that: other models have other templates.
_ALWAYS_RECORDED = {
    "dtype": 2,
    "chat_template_sha": 2,
    "context_length": 2,
    "model_args": 2,
    "task_version": 0,
    "prompt": 0,
}


def section(content: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return content[name] if isinstance(content.get(name), dict) else {}


def model_arguments(content: Mapping[str, Any]) -> Mapping[str, Any]:
    return _as_mapping(section(content, "config").get("model_args"))


def chosen_settings(content: Mapping[str, Any], task: str, shots: object) -> dict[str, Any]:
    """Those that are not at their default, under the names that `evaluate` has for them."""
    config, arguments = section(content, "config"), model_arguments(content)
    settings = {name: arguments.get(name) for name in _OF_THE_MODEL}
    settings = {name: value for name, value in settings.items() if value or name in _WITH_FALSE}
    settings |= {
        "system_instruction": content.get("system_instruction") or config.get("system_instruction"),
        "samples": section(config, "samples").get(task),
    }
    if content.get("chat_template") or content.get("chat_template_sha") or config.get("apply_chat_template"):
        settings["apply_chat_template"] = True
        if shots and content.get("fewshot_as_multiturn") is False:
            settings["fewshot_as_multiturn"] = False
    if section(section(content, "configs"), task).get("output_type", "generate_until") == "generate_until":
        settings["gen_kwargs"] = dict(sorted(_as_mapping(config.get("gen_kwargs")).items())) or None
    for recorded, name, default in _SEEDS:
        if config.get(recorded, default) != default and (shots or name != "fewshot_random_seed"):
            settings[name] = config[recorded]
    return {name: value for name, value in settings.items() if value is not None}


def recorded_settings(content: Mapping[str, Any], task: str) -> dict[str, Any]:
    others = {
        name: value
        for name, value in _that_may_matter(model_arguments(content)).items()
        if name not in _OF_THE_MODEL
    }
    dtype = section(content, "config").get("model_dtype") or model_arguments(content).get("dtype")
    template = content.get("chat_template_sha") or (
        content.get("chat_template") and digest(content["chat_template"])
    )
    version = section(content, "versions").get(task)
    settings = {
        "dtype": dtype and dtype != "auto" and str(dtype).removeprefix("torch."),
        "chat_template_sha": template and str(template)[:8],
        "context_length": content.get("max_length"),
        "task_version": version is not None and str(version).removesuffix(".0"),
        "model_args": digest(others)[:8],
        "prompt": (definition := _definition_of(content, task)) and digest(definition)[:8],
    }
    return {name: value for name, value in settings.items() if value}


def _definition_of(content: Mapping[str, Any], task: str, within: tuple[str, ...] = ()) -> list[str]:
    """That of a group is its members'. It is empty where the file records none."""
    members = [
        member
        for member in section(content, "group_subtasks").get(task) or ()
        if member not in (*within, task)
    ]
    if members:
        return [
            part for member in sorted(members) for part in _definition_of(content, member, (*within, task))
        ]
    config = dict(section(section(content, "configs"), task))
    metadata = _that_may_matter(section(config, "metadata"))  # lm-eval adds the model's arguments to it.
    config["metadata"] = {
        name: value for name, value in metadata.items() if name not in model_arguments(content)
    }
    fields = {name: value for name, value in config.items() if value and name not in _NOT_OF_THE_PROMPT}
    # A function is recorded with its address.
    return [re.sub(r" at 0x\w+", "", json.dumps(fields, sort_keys=True))] if fields else []


def _that_may_matter(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A path with a step in it, as to a checkpoint's own tokenizer, changes along any run."""
    return {
        name: value
        for name, value in sorted(arguments.items())
        if not _CHANGES_NO_NUMBER.fullmatch(name) and step_in(str(value)) is None
    }


def kept_apart(cells: Sequence[CellResult], stored: Sequence[CellResult] = ()) -> list[CellResult]:
    """With each recorded setting in which results differ among their variant. `stored` keep their labels."""
    values: dict[tuple[Any, ...], set[Any]] = defaultdict(set)
    unlabelled: dict[tuple[Any, ...], Any] = {}  # The values that stored results have, but do not show.
    for cell in [*stored, *cells]:
        for scope, value in _scopes(cell).items():
            values[scope].add(value)
    for cell in stored:
        unlabelled |= {
            scope: value for scope, value in _scopes(cell).items() if scope[0] not in cell.task.variant
        }

    def apart(cell: CellResult) -> CellResult:
        differing = {
            scope[0]: value
            for scope, value in _scopes(cell).items()
            if len(values[scope]) > 1 and unlabelled.get(scope) != value
        }
        return (
            replace(cell, task=replace(cell.task, variant={**cell.task.variant, **differing}))
            if differing
            else cell
        )

    return list(map(apart, cells))


def _scopes(cell: CellResult) -> dict[tuple[Any, ...], Any]:
    """Each recorded setting's value, by its name and what the results that it is compared among share."""
    task = cell.task
    chosen = json.dumps({k: v for k, v in task.variant.items() if k not in _ALWAYS_RECORDED}, sort_keys=True)
    return {
        (name, task.label, chosen, *cell.checkpoint[:shared]): task.settings[name]
        for name, shared in _ALWAYS_RECORDED.items()
        if name in task.settings
    }


def _as_mapping(arguments: Any) -> Mapping[str, Any]:
    """lm-eval's command takes them as a=1,b=True."""
    if not isinstance(arguments, str):
        return arguments if isinstance(arguments, dict) else {}
    pairs = (part.strip().partition("=") for part in arguments.split(","))
    return {name: _as_value(text) for name, _, text in pairs if name}


def _as_value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text):
        return json.loads(text)
    return words.get(text.lower(), text)
