"""Slow, plain ways to the numbers that stepgrid computes fast."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from stepgrid import evaluate

CLOSE_CALL = 2e-3


@torch.no_grad()
def token_logprobs(model, context, continuation):
    """One plain forward pass. Gives each token's log-probability, and whether it is the argmax."""
    logits = model(torch.tensor([[*context, *continuation[:-1]]])).logits[0, len(context) - 1 :]
    targets = torch.tensor(continuation)
    picked = logits.double().log_softmax(-1)[range(len(targets)), targets]
    return picked.numpy(), (logits.argmax(-1) == targets).numpy()


@torch.no_grad()
def pseudo_loglikelihood(model, tokenizer, context, continuation, form):
    """One mask at a time. The context must end at a word's edge."""
    encoded = tokenizer(context + continuation)
    ids, words = encoded["input_ids"], encoded.word_ids()
    inner = [i for i, word in enumerate(words) if word is not None]
    total = 0.0
    for i in inner[len(tokenizer.tokenize(context)) :]:
        hidden = [j for j in inner if j == i or (form == "l2r" and j > i and words[j] == words[i])]
        masked = [tokenizer.mask_token_id if j in hidden else token for j, token in enumerate(ids)]
        total += model(torch.tensor([masked])).logits[0, i].log_softmax(-1)[ids[i]].item()
    return total


@cache
def _manager():
    from lm_eval.tasks import TaskManager

    return TaskManager()


def lm_eval_results(checkpoint, tasks, data_dir=None, dtype="float32", **options):
    import lm_eval
    from lm_eval.models.huggingface import HFLM

    fresh = type(checkpoint)(checkpoint._spec)
    model = fresh.model.to(getattr(torch, dtype))
    backend = "seq2seq" if model.config.is_encoder_decoder else "causal"
    batch_size = 1 if backend == "seq2seq" else 8  # there, lm-eval's length limit depends on the batch
    harness = HFLM(model, tokenizer=fresh.tokenizer, batch_size=batch_size, backend=backend)
    options = {"bootstrap_iters": 20_000, "task_manager": _manager()} | options
    with contextlib.chdir(data_dir or "."), patch.dict("os.environ", DISABLE_MULTIPROC="1"):
        return lm_eval.simple_evaluate(harness, tasks=tasks, **options)


def loglikelihoods(samples):
    responses = [response[0] for sample in samples for response in sample["resps"]]
    return np.array([r if isinstance(r, float) else r[0] for r in responses])


@dataclass
class Agreement:
    requests: int = 0
    worst: float = 0.0  # the largest difference in a log-likelihood
    close_calls: int = 0  # items whose two best choices are within CLOSE_CALL
    flipped: int = 0  # those of them that went the other way


def compare_with_lm_eval(grid, tasks, *, client=None, batch_size=None, within=1e-3, **options):
    """Assert that the checkpoint scored last gets lm-eval's prompts, responses and metrics."""
    with tempfile.TemporaryDirectory() as folder:
        dataset = evaluate(grid, tasks, folder, batch_size, True, client=client, progress=False, **options)
        checkpoint = grid[0]  # a run's last step is scored first
        at = next(Path(folder).glob(f"**/step_{checkpoint.config['step']}"))
        ours = {
            path.stem.removeprefix("samples_"): list(map(json.loads, path.read_text().splitlines()))
            for path in at.glob("samples_*")
        }
    theirs = lm_eval_results(checkpoint, tasks, **options)
    found, unsettled = Agreement(), set()
    assert set(ours) == set(theirs["samples"])
    for task, samples in theirs["samples"].items():
        for mine, expected in zip(ours[task], samples, strict=True):
            for field in "doc_id", "filter", "doc_hash", "prompt_hash", "target_hash", "arguments":
                assert mine[field] == json.loads(json.dumps(expected[field])), (task, field)
            assert set(mine) == set(expected)
            if not _same_responses(mine, expected, found, within):
                unsettled.add(task)
    cells = dataset.sel(step=checkpoint.step).squeeze(["family", "size", "seed"])
    for task, results in theirs["results"].items():
        if not unsettled & {task, *theirs["group_subtasks"].get(task, ())}:
            _assert_same_metrics(cells.sel(task=task), results, within)
    return found


def _same_responses(mine, expected, found, within):
    found.requests += len(expected["resps"])
    if isinstance(expected["resps"][0][0], str):
        assert mine["resps"] == expected["resps"]
        assert mine["filtered_resps"] == expected["filtered_resps"]
        return True
    a, b = loglikelihoods([mine]), loglikelihoods([expected])
    found.worst = max(found.worst, np.abs(a - b).max())
    assert found.worst < within
    close = len(b) > 1 and np.diff(np.sort(b))[-1] < CLOSE_CALL
    found.close_calls += close
    if a.argmax() != b.argmax():
        assert close
        found.flipped += 1
    return a.argmax() == b.argmax()


def _assert_same_metrics(cell, results, within):
    for key, expected in results.items():
        metric, comma, filter_name = key.partition(",")
        name = metric if filter_name == "none" else f"{metric}_{filter_name.replace('-', '_')}"
        if comma and expected != "N/A":  # Where lm-eval has no standard error, stepgrid may still have one.
            resampled = metric in ("perplexity_stderr", "f1_stderr", "mcc_stderr")
            np.testing.assert_allclose(
                cell[name], expected, rtol=0.1 if resampled else within / 5, atol=1e-9, err_msg=key
            )
