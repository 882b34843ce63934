"""What is inside a model, by plain loops over one row at a time and the definitions as they are published."""

import numpy as np
import pandas as pd
import torch
import xarray as xr

from stepgrid import evaluate, measures, open_arrays, open_results

from support import tiny

ARCHITECTURES = ["gpt2", "gpt_neox", "llama", "olmo2", "bert"]


def measured(grid, measure, out, **options):
    """The metrics and the arrays of one task, without the dimensions that have one label."""
    dataset = evaluate(grid, {"task": measure}, out, progress=False, **options)
    assert (dataset["status"] == "done").all(), dataset["error"].values
    return dataset.squeeze(), open_arrays(out, "task").compute().squeeze(["family", "size", "seed"])


def one_of_each(folder):
    """Tasks of every kind that looks inside a model, with their files."""
    text, words, chance = folder / "a.txt", tiny.TEXT.split() * 3, np.random.default_rng(0)
    text.write_text(tiny.TEXT * 2)
    times = {"time": chance.normal(300, 30, len(words)), "freq": chance.integers(1, 999, len(words))}
    pd.DataFrame({"word": words, "word_id": range(len(words))} | times).to_csv(folder / "times.csv")
    for name in "train", "test":
        phrases = [" ".join(chance.choice(words, 3)) for _ in range(80)]
        pd.DataFrame({"text": phrases, "label": [len(own) % 2 for own in phrases]}).to_csv(
            folder / f"{name}.csv"
        )
    return {
        "heads": measures.HeadScores(length=8, sequences=4),
        "geometry": measures.Geometry(text),
        "similarity": measures.Similarity(text),
        "lens": measures.LogitLens(text),
        "ngrams": measures.NgramDivergence(text),
        "loss": measures.TextLoss(text, by_token=True),
        "weights": measures.WeightStats(reference="first"),
        "probe": measures.Probe(folder / "train.csv", folder / "test.csv"),
        "recall": measures.Memorization(text),
        "words": measures.Surprisal(text, corrected=True),
        "times": measures.ReadingTimes(folder / "times.csv"),
    }


def assert_same_results(one, other, *, within):
    """Of `one_of_each`. Rounding may swap two tokens' ranks."""
    datasets = [open_results(folder).sortby("task") for folder in (one, other)]
    assert all((dataset["status"] == "done").all() for dataset in datasets)
    xr.testing.assert_allclose(*datasets, rtol=within, atol=within)
    for task in "heads", "geometry", "similarity", "lens", "ngrams", "loss", "weights", "probe":
        arrays = (
            open_arrays(folder, task).drop_vars("rank", errors="ignore").compute() for folder in (one, other)
        )
        xr.testing.assert_allclose(*arrays, rtol=within, atol=within)


def rows_of(checkpoint, documents, window):
    """Each window's ids, and the place of the first token that it is the first to see."""
    tokenizer = checkpoint.tokenizer
    for document in documents:
        ids = tokenizer.encode(document, add_special_tokens=False)
        for first in range(0, len(ids), window):
            stop = min(first + window, len(ids))
            if checkpoint.model.config.model_type == "bert":
                yield [tokenizer.bos_token_id, *ids[first:stop], tokenizer.eos_token_id], slice(1, -1)
            else:
                yield (
                    [tokenizer.eos_token_id, *ids][max(0, stop - window) : stop + 1],
                    slice(first - stop, None),
                )


@torch.no_grad()
def states_of(checkpoint, documents, window, pooling="tokens"):
    """[layer][row, feature]."""
    by_row = []
    for ids, kept in rows_of(checkpoint, documents, window):
        output = checkpoint.model(torch.tensor([ids]), output_hidden_states=True)
        layers = [own[0, kept].double().numpy() for own in output.hidden_states]
        pool = {"tokens": lambda x: x, "last": lambda x: x[-1:], "mean": lambda x: x.mean(0, keepdims=True)}
        by_row.append(list(map(pool[pooling], layers)))
    return [np.concatenate(layer) for layer in zip(*by_row, strict=True)]


@torch.no_grad()
def logprobs_of(checkpoint, documents, window):
    """[token, word], and each token with all that comes before it in its window."""
    logprobs, histories = [], []
    for ids, new in rows_of(checkpoint, documents, window):
        logits = checkpoint.model(torch.tensor([ids[:-1]])).logits[0, new]
        logprobs.append(logits.double().log_softmax(1).numpy())
        histories += [ids[: place + 1] for place in range(len(ids))[new]]
    return np.concatenate(logprobs), histories


def kl(log_p, log_q):
    return (np.exp(log_p) * (log_p - log_q)).sum(1).mean()


def effective_rank(values):
    shares = values[values > 0] / values.sum()
    return np.exp(-(shares * np.log(shares)).sum())


def geometry(x):
    values = np.linalg.svd(x - x.mean(0), compute_uv=False)
    units = x / np.linalg.norm(x, axis=1, keepdims=True)
    return {
        "effective_rank": effective_rank(values),
        "rankme": effective_rank(values**2),
        "anisotropy": (units @ units.T)[~np.eye(len(x), dtype=bool)].mean(),
    }


def cka(x, y, *, debiased):
    """From the Gram matrices. The debiased kind is Song et al.'s unbiased HSIC."""

    def hsic(a, b):
        n, k, m = len(a), a @ a.T, b @ b.T
        if not debiased:
            centre = np.eye(n) - 1 / n
            return np.trace(k @ centre @ m @ centre)
        k, m = k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
        return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


@torch.no_grad()
def head_scores(model, rows, n):
    """{score: [layer, head]}. Each row has one token before its two copies."""
    model.set_attn_implementation("eager")
    weights = np.mean(
        [torch.cat(model(torch.tensor([row]), output_attentions=True).attentions).numpy() for row in rows], 0
    )
    places = {
        "induction": [(q, q - n + 1) for q in range(n + 1, 2 * n + 1)],
        "duplicate_token": [(q, q - n) for q in range(n + 1, 2 * n + 1)],
        "previous_token": [(q, q - 1) for q in range(1, 2 * n + 1)],
    }
    return {name: np.mean([weights[:, :, q, k] for q, k in own], 0) for name, own in places.items()}


@torch.no_grad()
def corrected_surprisals(checkpoint, text):
    """In nats, of a text that fits the model. Each word's ends get a forward pass of their own."""
    tokenizer, model = checkpoint.tokenizer, checkpoint.model
    has_space = np.zeros(model.config.vocab_size, dtype=bool)
    has_space[: len(tokenizer)] = [tokenizer.decode([i]).startswith(" ") for i in range(len(tokenizer))]
    is_end = np.arange(len(has_space)) == tokenizer.eos_token_id

    def following(ids):
        return model(torch.tensor([ids])).logits[0, -1].double().softmax(0).numpy()

    ids, values = [tokenizer.eos_token_id], []
    for number, word in enumerate(text.split()):
        probability = 1 / following(ids)[(has_space if number else ~has_space) | is_end].sum()
        for token in tokenizer.encode(f" {word}" if number else word, add_special_tokens=False):
            probability *= following(ids)[token]
            ids = [*ids, token]
        values.append(-np.log(probability * following(ids)[has_space | is_end].sum()))
    return np.array(values)
