"""Each recipe at a size that trains in a second, and ways to look into a run."""

import json
import random
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepgrid import recipes

from support import tiny

_WORDS = tiny.TEXT.replace(".", "").replace("?", "").replace(":", "").lower().split()


def sentences(count, length=9):
    draw = random.Random(0)
    return [" ".join(draw.choices(_WORDS, k=length)).capitalize() + "." for _ in range(count)]


def materials(folder):
    """Writes data and models, and returns each recipe's arguments by its name."""
    lines = sentences(120)
    (folder / "text.txt").write_text("\n".join(lines))
    pairs = [{"input": line, "target": line.split()[0].lower()} for line in lines]
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    causal = str(tiny.save(folder / "causal", tiny.model("gpt2")))
    words = tiny.tokenizer(masked=True)
    words.cls_token, words.sep_token, words.pad_token = "<bos>", "<eos>", "<eos>"
    masked = str(tiny.save(folder / "masked", tiny.model("bert"), words))
    tags = {"id2label": dict(enumerate(["O", "B-PER", "I-PER"]))}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        tagger = transformers.AutoModelForTokenClassification.from_pretrained(masked, **tags)
    tagger.classifier.bias.data[0] = 0.15  # so that only some texts have a name in them
    text, common = str(folder / "text.txt"), {"steps": 8, "save_steps": 2, "learning_rate": 3e-3}
    rows = common | {"model": causal, "sequence_length": 48, "batch_size": 4}
    shape = {"width": 16, "layers": 1, "heads": 2, "sequence_length": 32, "batch_size": 4}
    judges = {
        "coverage_model": masked,
        "fluency_model": causal,
        "entity_model": str(tiny.save(folder / "tagger", tagger, words)),
    }
    own = {
        "k": 4,
        "max_tokens": 20,
        "copy_steps": 2,
        "discriminator_model": masked,
        "discriminator_texts": 10,
    }
    return {
        "GrowingTokens": common | shape | {"corpus": text, "vocab_update_steps": 3},
        "SpanCorruption": rows | {"corpus": text},
        "Multitask": rows | {"examples": str(folder / "pairs.jsonl")},
        "Simplify": common
        | judges
        | own
        | {"corpus": text, "model": causal, "rollback_window": 2, "rollback_steps": 1},
    }


class Kitchen:
    def __init__(self, folder):
        self.folder, self.arguments = folder, materials(folder)

    def recipe(self, name, **changes):
        return getattr(recipes, name)(**self.arguments[name] | changes)

    def trainer(self, name, **changes):
        torch.manual_seed(0)
        return self.recipe(name, **changes)._trainer(torch.device("cpu"))

    def train(self, name, output, **changes):
        return self.recipe(name, **changes).train(output, device="cpu", progress=False)

    def command(self, name, output, **changes):
        (_, data), *options = sorted(
            (self.arguments[name] | changes).items(), key=lambda pair: pair[0] not in ("corpus", "examples")
        )
        flags = [word for option, value in options for word in (f"--{option}", str(value))]
        return [
            "train",
            getattr(recipes, name)._name,
            data,
            *flags,
            "--output",
            str(output),
            "--device",
            "cpu",
        ]


def files_of(run, pattern="checkpoint-*/**/*"):
    return {str(path.relative_to(run)): path.read_bytes() for path in run.glob(pattern) if path.is_file()}


def weights(run, step):
    return load_file(Path(run, f"checkpoint-{step}", "model.safetensors"))


def logged(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run / "logs")).Reload().Scalars(tag)}
