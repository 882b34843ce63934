"""The flags that `run` and `locate` share, and the cluster that they ask for."""

import argparse
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import xarray as xr

from stepgrid._support import reason, tune_allocator_for_scoring
from stepgrid.cli import _flags, _grids, _tasks
from stepgrid.errors import InputError
from stepgrid.sweep import local_cluster, visible_gpus

_COMMON = [
    "--size",
    "--seed",
    "--step",
    "--tokens",
    "--where",
    "--tokenizer",
    "--tasks",
    "--limit",
    "--num-fewshot",
    "--output",
    "--device",
    "--workers",
    "--disk-budget",
]
_RARE = "measures, other kinds of checkpoint, clusters and lm-eval"
# A terminal sends Ctrl-C to the workers too. Only this process should answer it, and then close them.
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GRID|STUDY.yaml [--tasks TASK ...] [flags]"
    _grids.add_flags(parser, or_study=True)
    _tasks.add_flags(parser)
    add = parser.add_argument_group("settings").add_argument
    add("--limit", type=_flags.number, help="items per task, or a share of them")
    add("--num-fewshot", type=int, help="examples in each prompt")
    add("--dtype", help="float32 (the default), mixed, float16, bfloat16 or float64")
    add("--masked-scoring", choices=["original", "l2r"], help="for masked models")
    add("--data-dir", help="a folder of datasets laid out by hub id")

    add = parser.add_argument_group("results").add_argument
    add("--output", "--output-dir", help="a folder or URL to store results in and resume from")
    add("--log-samples", action="store_true", help="write each item's prompts and responses")
    add("--items", action=argparse.BooleanOptionalAction, help="store item scores (default: yes)")
    add("--skip-if-exists", action=argparse.BooleanOptionalAction, help="keep finished results")
    add("--overwrite", action="store_true", help="compute finished results again")
    add("--progress", action=argparse.BooleanOptionalAction, default=True, help="show progress")

    add = parser.add_argument_group("hardware").add_argument
    add("--device", help="cpu, cuda (a worker on every visible GPU), cuda:N or mps")
    add("--backend", help="reference (plain transformers), cpu or cuda; default: the fastest")
    add("--memory-budget", metavar="SIZE", help="the room for a model on each device, such as 20GB")
    add("--workers", type=int, help="start a cluster of this many processes")
    add("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")
    add("--batch-size", help="the most rows in a forward pass")
    add("--clean-cache", action="store_true", help="keep nothing that is downloaded")
    add("--disk-budget", metavar="SIZE", help="the most that downloads take on a host, such as 50GB")
    add("--timeout", type=float, metavar="SECONDS", help="fail a cell that runs for longer")

    add = parser.add_argument_group("lm-eval's options").add_argument
    add("--include-path", nargs="+", metavar="FOLDER", help="more YAML tasks")
    add("--add-bos-token", action=argparse.BooleanOptionalAction, help="default: as the tokenizer does")
    add("--max-length", type=int, metavar="N", help="the most tokens that the model reads")
    add("--think-end-token", metavar="TEXT_OR_ID", help="only what is generated after it counts")
    add("--gen-kwargs", help="such as max_gen_toks=64,temperature=0")
    add("--repeats", type=int, metavar="N", help="answers to sample for each item")
    add("--pass-at", nargs="+", type=int, metavar="K", help="add pass@K of the sampled answers")
    add("--apply-chat-template", nargs="?", const=True, metavar="NAME")
    add("--system-instruction", metavar="TEXT")
    add("--fewshot-as-multiturn", action=argparse.BooleanOptionalAction)
    for name in "random", "numpy-random", "torch-random", "fewshot-random":
        add(f"--{name}-seed", type=int, metavar="N")
    add("--bootstrap-iters", type=int, metavar="N")
    add("--samples", type=_flags.json_object, metavar="JSON", help="items to use, by task")
    add("--metadata", type=_flags.json_object, metavar="JSON")
    add("--confirm-run-unsafe-code", action="store_true")


def keep_help_brief(parser: argparse.ArgumentParser, *also_shown: str) -> None:
    """Have --help show only the common flags, and --help-all every one."""
    shown = {"-h", *_COMMON, *also_shown}
    flags = [action for action in parser._actions if action.option_strings]
    hidden = {action: action.help for action in flags if shown.isdisjoint(action.option_strings)}
    for action in hidden:
        action.help = argparse.SUPPRESS

    class ShowAll(argparse.Action):
        def __call__(self, *_: Any, **__: Any) -> None:
            for action, text in hidden.items():
                action.help = text
            parser.print_help()
            parser.exit()

    parser.add_argument("--help-all", action=ShowAll, nargs=0, help=f"also show the flags for {_RARE}")


def run_where_asked(
    job: Any, values: Mapping[str, Any], *, verbose: bool, has_work: bool = True
) -> xr.Dataset:
    """A sweep, a watch or a search, in this process or on the cluster that a study's values ask for."""
    scheduler, workers, device = map(values.get, ("scheduler", "workers", "device"))
    progress = values.get("progress", True)
    tune_allocator_for_scoring()
    if not (has_work and (scheduler or workers is not None or _several_gpus(device))):
        return job.run(None, progress=progress)
    from distributed import Client

    with ExitStack() as stack:
        if scheduler:
            try:
                client = stack.enter_context(Client(scheduler, timeout=15))
            except (OSError, ValueError) as error:
                raise InputError(f"No scheduler answers at {scheduler}. {reason(error)}") from None
        else:
            cluster = local_cluster(
                workers=workers,
                device=device,
                silence_logs=logging.WARNING if verbose else logging.CRITICAL,
                preload=[_LEAVE_CTRL_C],
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        # Shutting down logs every task that it cuts short.
        stack.callback(logging.getLogger("distributed").setLevel, logging.CRITICAL)
        if not verbose:  # It logs each request to a worker that SIGTERM has ended.
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        return job.run(client, progress=progress)


def _several_gpus(device: str | None) -> bool:
    """A single GPU is served as well from this process, and needs no dask-cuda."""
    return device == "cuda" and visible_gpus() != 1
