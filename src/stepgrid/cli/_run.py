"""Evaluate a grid of checkpoints, and print the learning curves."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stepgrid import local_cluster
from stepgrid._support import counted, in_bytes, listing, reason, tune_allocator_for_scoring
from stepgrid.cli import _flags, _tables, _tasks
from stepgrid.errors import InputError
from stepgrid.sweep import Plan, Sweep, download_sizes

_ROWS_SHOWN = 20
# A terminal sends Ctrl-C to the workers too. Only this process should answer it, and then close them.
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
_OPTIONS = [
    "batch_size",
    "log_samples",
    "skip_if_exists",
    "overwrite",
    "limit",
    "num_fewshot",
    "dtype",
    "masked_scoring",
    "data_dir",
    "disk_budget",
    "timeout",
    "items",
    "include_path",
    "add_bos_token",
    "max_length",
    "think_end_token",
    "gen_kwargs",
    "apply_chat_template",
    "system_instruction",
    "fewshot_as_multiturn",
    "random_seed",
    "numpy_random_seed",
    "torch_random_seed",
    "fewshot_random_seed",
    "bootstrap_iters",
    "samples",
    "metadata",
    "confirm_run_unsafe_code",
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    _flags.add_grid(parser)
    _tasks.add_flags(parser)
    add = parser.add_argument_group("settings").add_argument
    add("--limit", type=_flags.number, help="items per task, or a share of them")
    add("--num-fewshot", type=int, help="examples in each prompt")
    add("--dtype", help="default: float32")
    add("--masked-scoring", choices=["original", "l2r"], help="for masked models")
    add("--data-dir", help="a folder of datasets laid out by hub id")

    add = parser.add_argument_group("results").add_argument
    add("--output", "--output-dir", help="a folder or URL to store results in and resume from")
    add("--log-samples", action="store_true", help="write each item's prompts and responses")
    add("--items", action=argparse.BooleanOptionalAction, help="store item scores (default: yes)")
    add("--skip-if-exists", action=argparse.BooleanOptionalAction, help="keep finished results")
    add("--overwrite", action="store_true", help="compute finished results again")
    add("--dry-run", action="store_true", help="only say what would be fetched and run")
    add("--progress", action=argparse.BooleanOptionalAction, default=True, help="show a bar")

    add = parser.add_argument_group("hardware").add_argument
    add("--device", help="cpu, cuda (a worker on every visible GPU), cuda:N or mps")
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
    add("--apply-chat-template", nargs="?", const=True, metavar="NAME")
    add("--system-instruction", metavar="TEXT")
    add("--fewshot-as-multiturn", action=argparse.BooleanOptionalAction)
    for name in "random", "numpy-random", "torch-random", "fewshot-random":
        add(f"--{name}-seed", type=int, metavar="N")
    add("--bootstrap-iters", type=int, metavar="N")
    add("--samples", type=_flags.json_object, metavar="JSON", help="items to use, by task")
    add("--metadata", type=_flags.json_object, metavar="JSON")
    add("--confirm-run-unsafe-code", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    if arguments.scheduler and arguments.workers is not None:
        raise InputError("--workers starts a cluster and --scheduler joins one. Give only one.")
    grid = _flags.grid_from(arguments, device=arguments.device, clean_cache=arguments.clean_cache)
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    sweep = Sweep(grid, _tasks.tasks_from(arguments), arguments.output, command=arguments.typed, **options)
    if arguments.dry_run:
        _describe(sweep.plan)
        return 0
    tune_allocator_for_scoring()
    with _client(arguments, needed=bool(sweep.plan.left)) as client:
        dataset = sweep.run(client, progress=arguments.progress)
    _tables.show(dataset)
    return int(sweep.has_failures)


@contextmanager
def _client(arguments: argparse.Namespace, *, needed: bool) -> Iterator[Any]:
    wanted = arguments.scheduler or arguments.workers is not None or _several_gpus(arguments.device)
    if not (needed and wanted):
        yield None
        return
    from distributed import Client

    with ExitStack() as stack:
        if arguments.scheduler:
            try:
                client = stack.enter_context(Client(arguments.scheduler, timeout=15))
            except (OSError, ValueError) as error:
                raise InputError(f"No scheduler answers at {arguments.scheduler}. {reason(error)}") from None
        else:
            cluster = local_cluster(
                workers=arguments.workers,
                device=arguments.device,
                silence_logs=logging.WARNING if getattr(arguments, "verbose", False) else logging.CRITICAL,
                preload=[_LEAVE_CTRL_C],
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        # Shutting down logs every task that it cuts short.
        stack.callback(logging.getLogger("distributed").setLevel, logging.CRITICAL)
        if not getattr(
            arguments, "verbose", False
        ):  # It logs each request to a worker that SIGTERM has ended.
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        yield client


def _several_gpus(device: str | None) -> bool:
    """A single GPU is served as well from this process, and needs no dask-cuda."""
    if device != "cuda":
        return False
    import torch

    return torch.cuda.device_count() != 1


def _describe(plan: Plan) -> None:
    print(
        f"{counted(len(plan.specs), 'checkpoint')} x {counted(len(plan.labels), 'task')}: "
        f"{counted(plan.n_left, 'cell')} to run, {len(plan.finished):,} finished."
    )
    if not plan.left:
        return
    sizes = download_sizes(plan.left)
    fetched = [size for size in sizes.values() if size != 0]
    total = None if None in fetched else sum(filter(None, fetched))
    print(f"To fetch: {counted(len(fetched), 'checkpoint')}" + (f", {_amount(total)}." if fetched else "."))
    rows = [
        [str(spec.source), _amount(sizes[spec]), listing(plan.labels_left(spec), 3)]
        for spec in plan.left[:_ROWS_SHOWN]
    ]
    print()
    print(_tables.aligned([["checkpoint, in order", "fetch", "run"], *rows], left=3))
    if len(plan.left) > _ROWS_SHOWN:
        print(f"... and {len(plan.left) - _ROWS_SHOWN:,} more")


def _amount(size: int | None) -> str:
    if size is None:
        return "size unknown"
    return f"about {in_bytes(size)}" if size else "on disk"
