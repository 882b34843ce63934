"""Check stepgrid on a GPU: its tests, and then speed, error and use of the device beside three peers.

It needs no network and no test data. With `--device cpu` all is in miniature.
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import lm_eval
import numpy as np
import torch
import transformers
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from stepgrid import LocalCheckpoints, evaluate, open_items

from common import ROOT, machine, table
from made_up import ITEMS, SHAPES, Language, Work, save_run

CHECKED_ITEMS = 20
TESTS = [
    "tests/integration/test_gpu.py",
    "tests/unit/scoring/test_cuda_kernels.py",
    "tests/unit/scoring/test_cuda_backend.py",
    "tests/unit/runtime",
]


@dataclass
class Contest:
    """Each contender gives the times at which it finished its checkpoints, and the last one's answers."""

    checkpoints: list[Path]
    work: Work
    device: str
    folder: Path

    def stepgrid(self, dtype):
        for file in self.checkpoints[0].parent.rglob("*.safetensors"):
            file.touch()  # Or its hash would be remembered from the last contender.
        output = Path(tempfile.mkdtemp(dir=self.folder))
        grid = LocalCheckpoints(self.checkpoints[0].parent, device=self.device)
        dataset = evaluate(grid, self.work.file, output, dtype=dtype, progress=False)
        if (backend := dataset.attrs["backend"]) != self.device:
            print(f"stepgrid did not keep to the {self.device} back end, but used: {backend}.")
        finished = sorted(path.stat().st_mtime for path in output.rglob("results_*.json"))
        items = open_items(output, step=grid[-1].step).compute().sort_values("doc_id")
        return finished, items["response" if self.work.prompts else "loglikelihoods"].tolist()

    def lm_eval(self, dtype, batch_size):
        finished = []
        for checkpoint in self.checkpoints:
            self._with_lm_eval(checkpoint, dtype, batch_size, log_samples=False)
            finished.append(time.time())
        return finished, self.lm_evals_answers(dtype, min(batch_size, CHECKED_ITEMS))

    def lm_evals_answers(self, dtype, batch_size):
        results = self._with_lm_eval(self.checkpoints[-1], dtype, batch_size, limit=CHECKED_ITEMS)
        [samples] = results["samples"].values()
        responses = [sample["filtered_resps"] for sample in sorted(samples, key=lambda own: own["doc_id"])]
        return [own[0] if self.work.prompts else [score for score, _ in own] for own in responses]

    def _with_lm_eval(self, checkpoint, dtype, batch_size, **options):
        model = HFLM(str(checkpoint), dtype=dtype, device=self.device, batch_size=batch_size)
        manager = TaskManager(include_defaults=False)
        return lm_eval.simple_evaluate(model, tasks=[self.work.file], task_manager=manager, **options)

    def continuous_batching(self):
        """In half precision. It gives no log-probabilities of a prompt, so it only generates."""
        finished, tokenizer = [], transformers.AutoTokenizer.from_pretrained(self.checkpoints[0])
        options = transformers.GenerationConfig(max_new_tokens=self.work.new_tokens, eos_token_id=0)
        sizes = {"num_blocks": 16, "max_batch_tokens": 64} if self.device == "cpu" else {}
        for checkpoint in self.checkpoints:
            model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, device_map=self.device)
            prompts = tokenizer(self.work.prompts)["input_ids"]
            outputs = model.generate_batch(prompts, options, transformers.ContinuousBatchingConfig(**sizes))
            written = {tuple(own.prompt_ids): own.generated_tokens for own in outputs.values()}
            texts = tokenizer.batch_decode([written[tuple(own)] for own in prompts], skip_special_tokens=True)
            finished.append(time.time())
        return finished, texts


def steady_part(finished):
    """stepgrid reads its second checkpoint while the first warms up, so that one would flatter it."""
    return finished[1:] if len(finished) > 2 else finished


def seconds_each(finished):
    steady = steady_part(finished)
    return (steady[-1] - steady[0]) / (len(steady) - 1)


def afresh(contender, *arguments):
    gc.collect()
    torch.cuda.empty_cache()
    return contender(*arguments)


def best_batch_size(contest, dtype, sizes):
    if len(sizes) == 1:
        return sizes[0]
    seconds = {}
    for size in sizes:
        try:
            seconds[size] = seconds_each(afresh(contest.lm_eval, dtype, size)[0])
        except torch.OutOfMemoryError:
            break
    return min(seconds, key=seconds.get)


def busy_share(contest, run):
    """Of the time for further checkpoints, the share in which the device ran a kernel or an operator."""
    kinds, on_gpu = torch.profiler.ProfilerActivity, contest.device == "cuda"
    threads = torch.profiler._ExperimentalConfig(profile_all_threads=not on_gpu)
    with torch.profiler.profile(
        activities=[kinds.CUDA if on_gpu else kinds.CPU], experimental_config=threads
    ) as profile:
        finished = steady_part(afresh(run, contest)[0])
    profile.export_chrome_trace(str(file := contest.folder / "trace.json"))
    trace = json.loads(file.read_text())
    first, last = (
        1e6 * moment - trace["baseTimeNanoseconds"] / 1e3 for moment in (finished[0], finished[-1])
    )
    work = ("kernel", "gpu_memcpy", "gpu_memset") if on_gpu else ("cpu_op",)
    spans = sorted(
        (own["ts"], own["ts"] + own["dur"]) for own in trace["traceEvents"] if own.get("cat") in work
    )
    busy, reached = 0, first
    for start, stop in spans:
        busy += max(0, min(stop, last) - max(start, reached))
        reached = max(reached, stop)
    return busy / (last - first)


def large_product_rate(device):
    """In FLOP/s: of float16 on a GPU, and of float32 on a CPU."""
    size, dtype = (8192, torch.float16) if device == "cuda" else (1024, torch.float32)
    x, seconds = torch.randn(size, size, dtype=dtype, device=device), []
    for _ in range(12):
        start = time.perf_counter()
        (x @ x)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / statistics.median(seconds)


def error_in(answers, exact):
    pairs = list(zip(answers, exact, strict=False))
    if isinstance(exact[0], str):
        return f"{sum(own != other for own, other in pairs)} of {len(pairs)} texts"
    return f"{np.abs(np.concatenate([np.subtract(*pair) for pair in pairs])).mean():.1e}"


def compare(contest, batch_sizes, flops_in_a_second):
    brief = Contest(contest.checkpoints[:2], contest.work, contest.device, contest.folder)
    half = best_batch_size(brief, "float16", batch_sizes)
    single = best_batch_size(brief, "float32", [size for size in batch_sizes if size <= half][-2:])
    contenders = {
        f"lm-eval, float16, batch {half}": lambda own: own.lm_eval("float16", half),
        f"lm-eval, float32, batch {single}": lambda own: own.lm_eval("float32", single),
        **({"continuous batching": Contest.continuous_batching} if contest.work.prompts else {}),
        "stepgrid": lambda own: own.stepgrid("float32"),
        "stepgrid, mixed": lambda own: own.stepgrid("mixed"),
    }
    exact, baseline = afresh(contest.lm_evals_answers, "float64", 4), None
    for name, run in contenders.items():
        finished, answers = afresh(run, contest)
        seconds = seconds_each(finished)
        baseline = baseline or seconds
        yield {
            "Contender": name,
            "Seconds": f"{seconds:.2f}",
            "Speed": f"{baseline / seconds:.1f}x",
            "Error against float64": error_in(answers, exact),
            "Device busy": f"{busy_share(contest if 'stepgrid' in name else brief, run):.0%}",
            "Share of the rate": f"{flops_in_a_second / seconds:.2%}",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES)
    parser.add_argument("--work", nargs="+", choices=ITEMS, default=list(ITEMS))
    parser.add_argument("--batch-sizes", nargs="+", type=int, help="lm-eval's, from the smallest")
    parser.add_argument("--no-tests", action="store_true")
    arguments, start = parser.parse_args(), time.time()
    device, on_gpu = arguments.device, arguments.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU here. `make gpu-check DEVICE=cpu` runs the check in miniature.")
    has_tests = on_gpu and not arguments.no_tests
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT) if has_tests else 0

    sizes = arguments.sizes or (["14m", "160m", "1.4b"] if on_gpu else ["miniature"])
    batch_sizes = arguments.batch_sizes or ([32, 128, 512] if on_gpu else [16])
    language, rate, rows = Language(50_304 if on_gpu else 1000), large_product_rate(device), []
    gc.freeze()  # lm-eval collects garbage for each model, and should not pay for what only we imported.
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            configs = {}
            for shape in arguments.work:
                kind = (
                    "llama" if shape == "generation" else "gpt_neox"
                )  # Continuous batching fails on GPT-NeoX.
                if not (run := Path(name, kind)).exists():
                    configs[kind] = save_run(run, size, language.tokenizer, 4, device, kind)
                work = language.work(shape, name, 1 if on_gpu else 0.005)
                contest = Contest(sorted(run.iterdir()), work, device, Path(name))
                for row in compare(contest, batch_sizes, work.flops(configs[kind]) / rate):
                    rows.append({"Work": f"{shape}, {size}", **row})
                    print(*rows[-1].values(), sep=" | ", file=sys.stderr, flush=True)
    table(rows)
    print("\nSeconds are for each further checkpoint. Speed is against lm-eval in float16.")
    print(f"The error is a mean in nats, on {CHECKED_ITEMS} items.")
    print(
        f"The share counts the products that the work needs. A large one reaches {rate / 1e12:.3g} TFLOP/s."
    )
    print(f"{torch.cuda.get_device_name() if on_gpu else 'No GPU'}; {machine()}")
    print(f"The GPU tests {'FAILED' if status else 'passed' if has_tests else 'were not run'}.")
    print(f"The check took {time.time() - start:.0f} s.")
    raise SystemExit(status)


if __name__ == "__main__":
    main()
