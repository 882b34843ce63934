"""Every use of private names of lm-eval and `datasets`, and every patch to them. Check it at each upgrade."""

import ast
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import datasets.load
import jinja2
import lm_eval.api.task
from lm_eval import utils
from lm_eval.tasks import _index, _yaml_loader
from lm_eval.tasks._index import Entry, Kind
from lm_eval.tasks._yaml_loader import load_yaml

from stepgrid._support import PROCESS_SETTINGS_LOCK, patched, quiet, seeded
from stepgrid.harness._sources import Sources

__all__ = ["Entry", "Kind", "load_yaml"]
_TEMPLATES_LOCK = threading.RLock()  # It is not the lock that scoring holds, so grading never stops that.
_DATA_ATTRIBUTES = ("dataset", "task_docs", "sampler", "_training_docs", "_fewshot_docs")
_ROWS_AT_ONCE = 256


def filter_names(task: Any) -> list[str]:
    return [ensemble.name for ensemble in getattr(task, "_filters", ())] or ["none"]


def metric_names(task: Any) -> list[str]:
    return list(getattr(task, "_metric_fn_list", ()))


def own_class(task: Any) -> type | None:
    """The task's class, unless it is lm-eval's default one."""
    return None if type(task).__module__ == lm_eval.api.task.__name__ else type(task)


def grading_code(task: Any) -> list[Any]:
    """All that is called to filter, grade and aggregate a task's responses."""
    filters = [ensemble.filters for ensemble in getattr(task, "_filters", ())]
    metrics = [getattr(task, name, {}) for name in ("_metric_fn_list", "_aggregation_list")]
    of_config = task.config.process_results, task.config.doc_to_target, task.config.doc_to_choice
    return [own_class(task), *of_config, filters, metrics]


@contextmanager
def counting_own_examples(task: Any) -> Iterator[list[Any]]:
    """Gives a list that gains each item which, within the block, is drawn as one of its own examples."""
    found: list[Any] = []
    if not getattr(task, "sampler", None):
        yield found
        return
    fewshot_context, sample = task.fewshot_context, task.sampler.sample
    asking: list[Any] = []

    def noting_the_item(doc: Any, *arguments: Any, **options: Any) -> Any:
        asking[:] = [doc]
        return fewshot_context(doc, *arguments, **options)

    def noting_its_examples(*arguments: Any, **options: Any) -> Any:
        examples = sample(*arguments, **options)
        found.extend(doc for doc in asking if doc in examples)
        return examples

    with (
        patched(task, "fewshot_context", noting_the_item),
        patched(task.sampler, "sample", noting_its_examples),
    ):
        yield found


def drop_dataset(task: Any) -> None:
    """Once its requests are built, a task can travel to workers without its data."""
    vars(task).update(dict.fromkeys(set(_DATA_ATTRIBUTES) & set(vars(task))))


@contextmanager
def reusing_templates() -> Iterator[None]:
    """lm-eval compiles a template anew for every document, which takes longer than scoring it."""
    with patched(utils.env, "from_string", _compiled, _TEMPLATES_LOCK):
        yield


@lru_cache(maxsize=1024)
def _compiled(*arguments: Any, **options: Any) -> jinja2.Template:
    template = type(utils.env).from_string(utils.env, *arguments, **options)
    if template.globals == utils.env.globals:
        # Jinja puts them behind a ChainMap, and copying that takes most of each rendering.
        template.globals = utils.env.globals
    return template


@contextmanager
def _parsing_choices_once() -> Iterator[None]:
    """A template gives an item's choices as the text of a list, which lm-eval parses at every use."""
    known: dict[str, tuple[str, ...]] = {}

    def literal_eval(text: str) -> Any:
        if text in known:
            return list(known[text])
        value = ast.literal_eval(text)
        if isinstance(value, list) and all(isinstance(choice, str) for choice in value):
            known[text] = tuple(value)
        return value

    with patched(lm_eval.api.task, "ast", SimpleNamespace(literal_eval=literal_eval)):
        yield


def index_of(folder: Path) -> dict[str, Entry]:
    """lm-eval's index of the tasks in a folder, without their configs.

    lm-eval resolves each file's path, makes a loader class for it, and parses its template again.
    That takes several times as long as parsing the file, so the usual kinds of file are read here.
    """
    loader = _yaml_loader._make_loader(folder, resolve_funcs=False)

    @cache
    def read_template(parent: Path, name: str) -> dict[str, Any]:
        return load_yaml(parent / name, resolve_func=False)

    def read_task(path: Path, **options: Any) -> dict[str, Any]:
        config = loader(path.read_bytes()).get_single_data()
        if isinstance(config, dict) and "include" not in config:
            return config
        if isinstance(config, dict) and isinstance(config["include"], str) and not path.is_symlink():
            return read_template(path.parent, config["include"]) | config
        return load_yaml(path, **options)

    with quiet(), patched(_index, "load_yaml", read_task):
        index = _index.TaskIndex.build([folder])
    for entry in index.values():
        entry.cfg = None
    return index


@contextmanager
def noting_what_yaml_reads(sources: Sources) -> Iterator[None]:
    """Each file that a YAML file includes, and the folder of each that names a function."""
    import_function = _yaml_loader._import_func_in_yml

    def load_include(path: Path, **options: Any) -> Any:
        sources.note("files", path)
        return load_yaml(path, **options)

    def load_function(name: str, folder: Path) -> Any:
        sources.note_code(folder)
        return import_function(name, folder)

    with (
        patched(_yaml_loader, "load_yaml", load_include),
        patched(_yaml_loader, "_import_func_in_yml", load_function),
    ):
        yield


@contextmanager
def loading_tasks(load_dataset: Callable[..., Any], python_seed: int, numpy_seed: int) -> Iterator[None]:
    """Within the block, lm-eval is seeded, shows no progress, and gets its datasets from `load_dataset`."""
    with (
        quiet(),
        reusing_templates(),
        PROCESS_SETTINGS_LOCK,
        patched(datasets, "load_dataset", load_dataset),
        patched(lm_eval.api.task, "tqdm", lambda iterable, **_: iterable),
        _parsing_choices_once(),
        _without_dataset_progress_bars(),
        seeded(python_seed, numpy_seed),
    ):
        yield


@contextmanager
def _without_dataset_progress_bars() -> Iterator[None]:
    with ExitStack() as stack:
        if datasets.is_progress_bar_enabled():
            datasets.disable_progress_bar()
            stack.callback(datasets.enable_progress_bar)
        yield


@contextmanager
def reading_rows_in_batches() -> Iterator[None]:
    """A loop over a dataset converts one row at a time from Arrow, which is ten times slower."""
    row_by_row = datasets.Dataset.__iter__

    def in_batches(dataset: datasets.Dataset) -> Iterator[Any]:
        has_plain_rows = dataset.format["type"] is None and dataset.format["columns"]
        if not has_plain_rows:
            yield from row_by_row(dataset)
            return
        for columns in dataset.iter(_ROWS_AT_ONCE):
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True))

    with patched(datasets.Dataset, "__iter__", in_batches):
        yield


@contextmanager
def reading_each_card_once() -> Iterator[None]:
    """A dataset's card lists all its subsets, and `load_dataset` reads it anew for each of them."""
    read_card = datasets.load.dataset_module_factory
    known: dict[str, bytes] = {}

    def read_card_once(*arguments: Any, **options: Any) -> Any:
        if options.get("download_config"):  # Reading the card also changes this, for the download.
            return read_card(*arguments, **options)
        call = repr((arguments, options))
        if call in known:
            return pickle.loads(known[call])
        module = read_card(*arguments, **options)
        subsets = module.builder_configs_parameters.builder_configs or []
        if len(subsets) > 1:
            # Each caller changes what it is given. Pickling is the quickest way to a deep copy.
            known[call] = pickle.dumps(module)
        return module

    with patched(datasets.load, "dataset_module_factory", read_card_once):
        yield
