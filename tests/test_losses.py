"""Each loss, surprisal and the weight statistics, against a plain loop."""

import json
import math
import pickle

import numpy as np
import pytest
import torch

from stepgrid import HubCheckpoints, LocalCheckpoints, PythiaCheckpoints, evaluate, open_items, open_results
from stepgrid.cli._main import main
from stepgrid.corpora import _windows
from stepgrid.corpora._spans import Lengths, Markers, corrupt
from stepgrid.measures import SpanLoss, Surprisal, TextLoss, TokenLoss, WeightStats
from stepgrid.measures._options import Options

from support import tiny
from support.reference import lm_eval_results, token_logprobs
from test_corpora import write_megatron

DOCUMENTS = [tiny.TEXT, "Café society is late again.", tiny.TEXT[::-1] * 2]
TOKENS = np.random.default_rng(0).integers(3, 360, 1000)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "held.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    return tmp_path / "held.jsonl"


@pytest.fixture
def val(tmp_path):
    TOKENS.astype("uint16").tofile(tmp_path / "val.bin")
    return tmp_path / "val.bin"


def test_golden_loss(tmp_path):
    """A model that ignores its context, and whose logits after token i are the i-th golden row."""
    model = tiny.model("llama", vocab_size=3, num_hidden_layers=0, rms_norm_eps=0.0)
    model.model.embed_tokens.weight.data = torch.eye(3, 32)
    model.model.norm.weight.data.fill_(32**-0.5)
    model.lm_head.weight.data[:, :3] = torch.tensor([[2.0, 1, 0], [0, 0, 0], [0, 3, 1]]).T
    model.save_pretrained(tmp_path / "golden")
    np.array([0, 0, 1, 2, 2], "uint16").tofile(tmp_path / "val.bin")
    evaluate(
        LocalCheckpoints(tmp_path / "golden"),
        TokenLoss(tmp_path / "val.bin", sequence_length=1),
        tmp_path / "o",
    )
    losses = open_items(tmp_path / "o")["loss"].compute().to_numpy()[[0, 2, 3]]
    np.testing.assert_allclose(losses, [0.407606, 1.098612, 2.169846], atol=1e-6)
    np.testing.assert_allclose([losses.mean(), np.exp(losses.mean())], [1.225355, 3.405374], atol=3e-6)


@pytest.mark.parametrize("batch_size", [None, 7])
def test_token_loss_scores_every_window_and_needs_no_tokenizer(tmp_path, val, batch_size):
    (model := tiny.model()).save_pretrained(tmp_path / "bare")
    windows = [TOKENS[i : i + 33].tolist() for i in range(0, 31 * 32, 32)]
    losses = -np.array([token_logprobs(model, window[:1], window[1:])[0] for window in windows])
    indexed = write_megatron(tmp_path / "web", [[TOKENS[:100]], [TOKENS[100:]]], "<i4")
    tasks = [TokenLoss(path, sequence_length=32, icl_positions=(2, 30)) for path in (val, indexed)]
    dataset = evaluate(LocalCheckpoints(tmp_path / "bare"), tasks, batch_size=batch_size).squeeze()
    assert (dataset["task"].values.tolist(), dataset["n_items"].values.tolist()) == (["val", "web"], [31, 31])
    np.testing.assert_allclose(dataset["loss"], losses.mean(), atol=1e-5)
    np.testing.assert_allclose(dataset["perplexity"], np.exp(losses.mean()), rtol=1e-5)
    np.testing.assert_allclose(dataset["icl_score"], (losses[:, 29] - losses[:, 1]).mean(), atol=1e-4)


def test_a_huge_token_file_is_neither_loaded_nor_shipped(run, val, monkeypatch, refused):
    import tracemalloc

    expected = evaluate(run[:1], TokenLoss(val, sequence_length=32), limit=20)["loss"].item()
    with val.open("r+b") as file:
        file.truncate(2 * 10**9)  # sparse
    tracemalloc.start()
    [task] = TokenLoss(val, sequence_length=32)._prepare(None, Options(limit=20))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, len(pickle.dumps(task))) < 10**6
    monkeypatch.setattr(_windows, "MOST_SHIPPED", 0)
    assert evaluate(run[:1], TokenLoss(val, sequence_length=32), limit=20)["loss"].item() == expected
    windows = TokenLoss(val, sequence_length=32)._prepare(None, Options(limit=20))[0]._windows
    with val.open("r+b") as file:
        file.write(b"\1\0\1\0")
    with refused("has changed", RuntimeError):
        list(windows.chunks())


def test_token_files_that_do_not_suit_the_model(run, val, loads, refused):
    with refused("windows of 129 tokens, but tiny takes at most 128"):
        evaluate(run, TokenLoss(val, sequence_length=129))
    with refused("too few for one window"):
        evaluate(run, TokenLoss(val))
    assert loads == []
    np.array([1, 2, 700], "uint16").tofile(val)
    with refused("id 700, outside the model's vocabulary"):
        evaluate(run, TokenLoss(val, sequence_length=2))


def test_text_loss_equals_a_plain_loop_and_lm_eval(run, corpus, tmp_path):
    checkpoint, losses, differences = run[0], [], []
    for text in DOCUMENTS:
        ids = [0, *checkpoint.tokenizer.encode(text)]
        for first in range(1, len(ids), 128):
            stop = min(first + 128, len(ids))
            losses.append(
                -token_logprobs(checkpoint.model, ids[max(0, stop - 129) : first], ids[first:stop])[0]
            )
            if len(losses[-1]) >= 20 and (first == 1 or len(losses[-1]) == 128):
                differences.append(losses[-1][19] - losses[-1][4])
    dataset = evaluate(run[:1], TextLoss(corpus, icl_positions=(5, 20)))
    assert dataset["loss"].item() == pytest.approx(np.concatenate(losses).mean(), abs=1e-5)
    assert dataset["icl_score"].item() == pytest.approx(np.mean(differences), abs=1e-4)
    docs = [{"text": text} for text in DOCUMENTS]
    task = tiny.task_file(
        tmp_path, "rolling", docs, output_type="loglikelihood_rolling", doc_to_text="", doc_to_target="text"
    )
    expected = lm_eval_results(checkpoint, [task])["results"]["rolling"]["bits_per_byte,none"]
    assert dataset["bits_per_byte"].item() == pytest.approx(expected, abs=1e-5)


def test_the_news_as_saved_equals_a_cleaned_copy(run, shared, tmp_path):
    news = shared / "corpora" / "news"
    for folder, encoding, ending in ("clean", "utf-8", "\n"), ("windows", "utf-16", "\r\n"):
        (tmp_path / folder).mkdir()
        for file in news.iterdir():
            (tmp_path / folder / file.name).write_text(file.read_text("utf-8-sig"), encoding, newline=ending)
    tasks = [TextLoss(folder) for folder in (news, tmp_path / "clean", tmp_path / "windows")]
    assert len({task._prepare("same", Options())[0].info.key for task in tasks}) == 1
    assert len(set(evaluate(run[:1], tasks, limit=10)["bits_per_byte"].values.ravel())) == 1


def sentinel_tokenizer():
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens(
        {"sep_token": "<sep>", "extra_special_tokens": [f"<extra_id_{i}>" for i in range(12)]}
    )
    return tokenizer


@torch.no_grad()
def span_loss_by_hand(checkpoint, tokens, length, markers):
    model, lengths, losses = checkpoint.model, Lengths.of(length), []
    for number in range((len(tokens) - 1) // lengths.raw):
        window = list(tokens[number * lengths.raw :][: lengths.raw + 1])
        inputs, targets = corrupt(window, lengths, markers, 1234, number)
        if model.config.is_encoder_decoder:
            losses.append(model(torch.tensor([inputs]), labels=torch.tensor([targets])).loss)
            continue
        mask = torch.full((len(inputs) + len(targets),) * 2, -1e30).triu(1)
        mask[:, : len(inputs)] = 0
        labels = torch.tensor([[-100] * len(inputs) + targets])
        losses.append(
            model(torch.tensor([inputs + targets]), attention_mask=mask[None, None], labels=labels).loss
        )
    return np.mean(losses)


@pytest.mark.parametrize(("kind", "method"), [("t5", "seq2seq"), ("gpt_neox", "prefix")])
def test_span_loss_equals_a_plain_loop(tmp_path, corpus, val, kind, method):
    tokenizer = sentinel_tokenizer()
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1, 2], kind, tokenizer, is_prefix_lm=kind != "t5"))
    dataset = evaluate(grid, [SpanLoss(path, sequence_length=64) for path in (corpus, val)]).squeeze()
    markers = Markers(
        [tokenizer.convert_tokens_to_ids(f"<extra_id_{i}>") for i in range(12)], tokenizer.sep_token_id, 0
    )
    stream = [token for text in DOCUMENTS for token in [*tokenizer.encode(text), 0]]
    expected = [
        [span_loss_by_hand(c, tokens, 64, markers) for tokens in (stream, TOKENS.tolist())] for c in grid
    ]
    np.testing.assert_allclose(dataset["loss"], expected, atol=1e-4)
    assert (dataset["method"] == method).all()


def test_span_loss_on_real_t5(real, shared, tmp_path):
    grid = real(HubCheckpoints("google-t5/t5-small", revision="main"))
    (tmp_path / "news.txt").write_text(
        text := min((shared / "corpora/news").iterdir()).read_text("utf-8-sig")
    )
    loss = evaluate(grid, SpanLoss(tmp_path / "news.txt", sequence_length=128))["loss"].item()
    tokens = grid[0].tokenizer.encode(text, add_special_tokens=False)
    assert loss == pytest.approx(
        span_loss_by_hand(grid[0], tokens, 128, Markers(range(32099, 32000, -1), 1, None)), abs=1e-4
    )
    assert loss < 4


def test_losses_refuse_the_wrong_kind_of_model(run, corpus, tmp_path, refused):
    with refused("SpanLoss needs a seq2seq or prefix model", RuntimeError):
        evaluate(run, SpanLoss(corpus, sequence_length=64))
    with refused("0 sentinels"):
        evaluate(LocalCheckpoints(tiny.run(tmp_path / "t5", [1], "t5")), SpanLoss(corpus, sequence_length=64))
    with refused("TextLoss needs a causal", RuntimeError):
        evaluate(LocalCheckpoints(tiny.run(tmp_path / "bert", [1], "bert")), TextLoss(corpus))


@pytest.mark.parametrize("model", ["tiny", "pythia"])
def test_surprisal_is_summed_over_a_words_tokens(run, real, tmp_path, model):
    grid = run[:1] if model == "tiny" else real(PythiaCheckpoints(step=1000, seed=0))
    (tmp_path / "lines.txt").write_text(
        "Zebras like the zebras.\n\nNo match here.\nWe ate ice cream, naïvely\n"
    )
    with pytest.warns(UserWarning, match="lacks 1 word.*ant"):
        task = Surprisal(tmp_path / "lines.txt", words=["zebras", "ice cream", "naïvely", "ant"])
        dataset = evaluate(grid, task, tmp_path / "out")
    checkpoint, items = grid[0], open_items(tmp_path / "out").compute()
    pieces = [
        ("", "Zebras"),
        ("Zebras like the", " zebras"),
        ("We ate", " ice cream"),
        ("We ate ice cream,", " naïvely"),
    ]
    encode = checkpoint.tokenizer.encode
    expected = [
        -token_logprobs(checkpoint.model, [0, *encode(a)], encode(b))[0].sum() / math.log(2)
        for a, b in pieces
    ]
    np.testing.assert_allclose(items["surprisal"], expected, atol=1e-3)
    assert items[["word", "text_id", "position"]].values.tolist() == [
        ["zebras", 0, 0],
        ["zebras", 0, 3],
        ["ice cream", 2, 2],
        ["naïvely", 2, 4],
    ]
    assert dataset["surprisal"].item() == pytest.approx(np.mean(expected), abs=1e-3)


def test_weight_stats(tmp_path):
    model = tiny.model()
    model.lm_head.weight.data = torch.eye(tiny.VOCABULARY, 32) * torch.tensor([3.0] * 4 + [0] * 28)
    dataset = evaluate(LocalCheckpoints(tiny.save(tmp_path / "m", model)), WeightStats(), tmp_path / "out")
    items = open_items(tmp_path / "out").compute().set_index("matrix")
    assert items.loc[
        "lm_head.weight", ["weight_norm", "spectral_norm", "effective_rank"]
    ].tolist() == pytest.approx([6, 3, 4])
    shares = np.linalg.svd(model.gpt_neox.embed_in.weight.detach(), compute_uv=False)
    shares /= shares.sum()
    assert items["effective_rank"].iloc[0] == pytest.approx(
        np.exp(-(shares * np.log(shares)).sum()), rel=1e-5
    )
    assert dataset["weight_norm"].item() == pytest.approx(
        torch.cat([p.ravel() for p in model.parameters()]).norm().item(), rel=1e-5
    )
    assert dataset["effective_rank"].item() == pytest.approx(items["effective_rank"].mean())


def test_every_measure_from_the_command_line(tmp_path, corpus, val, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.run(tmp_path / "run", [1], words=sentinel_tokenizer(), is_prefix_lm=True)
    (tmp_path / "pairs.csv").write_text("yes,no,kind\nThe cat,cat The,a\n")
    (tmp_path / "quiz.csv").write_text("q,choices,answer\nThe,cat|sat,cat\n")
    for flags in [
        "--tasks pairs.csv --good yes --bad no --by kind --weight-stats",
        "--tasks quiz.csv --question q",
        "--text-loss held.jsonl --token-loss val.bin --span-loss spans=val.bin --sequence-length 32 "
        "--span-seed 1",
        "--surprisal words=held.jsonl --words late again",
    ]:
        assert main(f"run run --output out {flags}".split()) == 0
    assert open_results("out")["task"].values.tolist() == [
        "held[sequence_length=32]",
        "pairs",
        "pairs/a",
        "quiz",
        "spans[sequence_length=32,span_seed=1]",
        "val[sequence_length=32]",
        "weights",
        "words",
    ]
    assert main("run run --tasks agreement --by kind".split()) == 2
    assert "--by applies to none" in capsys.readouterr().err


def test_a_measures_own_settings_are_never_mixed(run, corpus, tmp_path):
    asked = [
        evaluate(run[:1], {"t": TextLoss(corpus, sequence_length=n)}, tmp_path / "out") for n in (None, 8)
    ]
    stored = open_results(tmp_path / "out")["loss"]
    assert stored["task"].values.tolist() == ["t", "t[sequence_length=8]"]
    assert stored.values.ravel().tolist() == [ds["loss"].item() for ds in asked]
    assert open_results(tmp_path / "out", sequence_length=8)["task"].item() == "t"
