"""Models with Pythia's shapes and tasks with real ones' shapes, all from a seed. They need no network."""

import random
import string
from dataclasses import dataclass
from itertools import accumulate

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from support import tiny

# Features, layers and heads.
SHAPES = {"14m": (128, 6, 4), "160m": (768, 12, 12), "1.4b": (2048, 24, 16), "miniature": (32, 2, 2)}
ITEMS = {"blimp": 8000, "arc": 2376, "lambada": 2000, "generation": 64}


@dataclass
class Work:
    file: str  # Of the lm-eval task.
    prompts: list[str]  # If it generates.
    new_tokens: int
    tokens_read: int  # By the layers, if no shared start is read twice.
    tokens_predicted: int  # By the head, likewise.

    def flops(self, config):
        """Two for each weight and token, with no attention."""
        features = config.hidden_size
        layers = 12 * features**2 * config.num_hidden_layers
        return 2 * (layers * self.tokens_read + features * config.vocab_size * self.tokens_predicted)


class Language:
    """Words of one token each, with Zipf's frequencies."""

    def __init__(self, vocabulary):
        self.chance, words = random.Random(0), {}
        while len(words) < vocabulary - 1:
            words["".join(self.chance.choices(string.ascii_lowercase, k=self.chance.randint(2, 8)))] = None
        self.words = list(words)
        self.weights = list(accumulate(1 / rank for rank in range(1, vocabulary)))
        core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<eos>", *words])}, "<eos>"))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")

    def text(self, fewest, most=None):
        length = self.chance.randint(fewest, most or fewest)
        return " ".join(self.chance.choices(self.words, cum_weights=self.weights, k=length))

    def work(self, name, folder, scale=1):
        """`scale` shrinks the number of items, and what is generated."""
        count = max(4, round(scale * ITEMS[name]))
        if name == "generation":
            return self._generation(folder, count, scale)
        items = [getattr(self, f"_{name}")() for _ in range(count)]
        docs = [{"question": context, "choices": choices, "answer": 0} for context, choices in items]
        read, predicted = set(), set()
        for context, choice in ((context, choice) for context, choices in items for choice in choices):
            words = f"{context or '<eos>'} {choice}".split()
            starts = [hash(tuple(words[:length])) for length in range(1, len(words))]
            read.update(starts)
            predicted.update(starts[-len(choice.split()) :])
        return Work(tiny.task_file(folder, name, docs), [], 0, len(read), len(predicted))

    def _blimp(self):
        start, end = self.text(2, 6), self.text(1, 7)
        return "", [f"{start} {self.text(1)} {end}" for _ in range(2)]

    def _arc(self):
        return self.text(12, 48), [self.text(1, 9) for _ in range(4)]

    def _lambada(self):
        return self.text(60, 100), [self.text(1, 2)]

    def _generation(self, folder, count, scale):
        length, new_tokens = max(8, round(300 * scale)), max(8, round(128 * scale))
        prompts = [self.text(length // 2, length) for _ in range(count)]
        config = {"output_type": "generate_until", "metric_list": [{"metric": "exact_match"}]}
        config["generation_kwargs"] = {"until": ["\n\n"], "max_gen_toks": new_tokens}
        file = tiny.task_file(
            folder, "generation", [{"question": p, "answer": "a"} for p in prompts], **config
        )
        written = count * new_tokens
        return Work(file, prompts, new_tokens, sum(len(own.split()) for own in prompts) + written, written)


def save_run(folder, size, tokenizer, count, device="cpu", kind="gpt_neox"):
    """Checkpoints with random weights, in float16 as Pythia's are. Returns their config."""
    features, layers, heads = SHAPES[size]
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=features,
        intermediate_size=4 * features if kind == "gpt_neox" else 8 * features // 3 // 16 * 16,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        bos_token_id=0,
        eos_token_id=0,
    )
    for step in range(count):
        torch.manual_seed(step)
        with torch.device(device):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
        tiny.save(folder / f"checkpoint-{step}", model, tokenizer)
    return config
