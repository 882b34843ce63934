"""The study behind the frozen stores in tests/released. It uses only released names.

Every input is made here, the same on any machine, so a later release can resume the store.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
import transformers

from stepgrid import HubCheckpoints, LocalCheckpoints, measures

from support import tiny

STEPS = [0, 10]
FILES = {
    "story.txt": tiny.TEXT + "\n",
    "pairs.csv": "good,bad,kind\nThe cat sat,cat The sat,a\nWe think,think We,a\nThe room,room The,b\n",
    "facts.csv": "question,choices,answer\nThe cat,sat|room|late,sat\nWe,think|the,think\n",
    "targets.csv": "input,target\nThe cat,sat\nWe think that,the doctors\n",
    "ages.csv": "word,aoa\nthe,10\ncat,16\nxylophone,40\n",
    "gold.tsv": "doctors\tdoctor @@s\nwants\twant @@s\n",
    "grader.py": "def score(doc, results):\n    return {'exact_match': len(results[0]) % 2}\n",
    "old/step5.json": json.dumps({"results": {"piqa": {"acc": 0.625}}, "config": {"model": "lab/old"}}),
}
SCALE = 2


def scaled_norm(checkpoint):
    return {"norm": SCALE * torch.linalg.norm(checkpoint.model.lm_head.weight)}


def fails_at_the_start(checkpoint):
    if not checkpoint.step:
        raise ZeroDivisionError("step 0")
    return 1 / checkpoint.step


class Study:
    def __init__(self, folder, hub):
        self.folder = Path(folder)
        for name, text in FILES.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        np.arange(100, dtype="uint16").tofile(self.folder / "ids.bin")
        self._publish_models(hub)
        self._write_local_run()
        self._write_lm_eval_tasks()

    def finished_sweeps(self):
        """The arguments of each call of `evaluate` that ran to its end with no failure."""
        at, grid = self.folder, HubCheckpoints("lab/tiny", step=STEPS)
        built_in = {
            "pairs": measures.Pairs(at / "pairs.csv", by="kind"),
            "facts": measures.Choices(at / "facts.csv"),
            "text": measures.TextLoss(at / "story.txt", sequence_length=16, icl_positions=(2, 9)),
            "ids": measures.TokenLoss(at / "ids.bin", sequence_length=16),
            "targets": measures.TargetLoss(at / "targets.csv"),
            "words": measures.Surprisal(at / "story.txt", words=["cat", "the"]),
            "weights": measures.WeightStats(),
            "overlap": measures.VocabularyOverlap("lab/masked"),
            "ages": measures.WordAcquisition(at / "ages.csv"),
            "gold": measures.Morphemes(at / "gold.tsv"),
            "cuts": measures.WordBoundaries(at / "story.txt"),
            "simple": measures.Simplification(
                ["The author near the children is late again."],
                max_tokens=12,
                coverage_model="lab/masked",
                fluency_model="lab/tiny@step0",
                entity_model="lab/tagger",
            ),
        }
        spans = measures.SpanLoss(at / "story.txt", sequence_length=24)
        return [
            (grid, built_in, {}),
            (grid, ["both", "story"], {"include_path": at / "tasks", "log_samples": True}),
            (grid, ["quiz", at / "pairs.csv"], {"include_path": at / "tasks", "limit": 2, "num_fewshot": 1}),
            (grid, [scaled_norm], {}),
            (HubCheckpoints("lab/t5", revision="main"), {"spans": spans}, {}),
            (HubCheckpoints("lab/masked", revision="main"), [at / "facts.csv"], {"masked_scoring": "l2r"}),
            (LocalCheckpoints(at / "local"), {"ids": built_in["ids"]}, {}),
        ]

    def _publish_models(self, hub):
        for step in STEPS:
            hub.publish("lab/tiny", f"step{step}", _files(tiny.model(), tiny.tokenizer(), step))
        with_sentinels = tiny.tokenizer()
        with_sentinels.add_special_tokens({"extra_special_tokens": [f"<extra_id_{n}>" for n in range(4)]})
        hub.publish("lab/t5", "main", _files(tiny.model("t5"), with_sentinels, 1))
        words = tiny.tokenizer(masked=True)
        words.cls_token, words.sep_token, words.pad_token = "<bos>", "<eos>", "<eos>"
        masked = tiny.model("bert", id2label=dict(enumerate(["O", "B-PER", "I-PER"])))
        hub.publish("lab/masked", "main", _files(masked, words, 2))
        tagger = transformers.AutoModelForTokenClassification.from_config(masked.config)
        hub.publish("lab/tagger", "main", _files(tagger, words, 3))

    def _write_local_run(self):
        """Local weights are known by their bytes, so transformers must not be the one to write them."""
        (folder := self.folder / "local" / "checkpoint-7").mkdir(parents=True)
        config = {"model_type": "gpt_neox", "vocab_size": tiny.VOCABULARY, **tiny.CONFIGS["gpt_neox"]}
        (folder / "config.json").write_text(json.dumps(config))
        safetensors.torch.save_file(_filled(tiny.model(), 4).state_dict(), folder / "model.safetensors")

    def _write_lm_eval_tasks(self):
        (tasks := self.folder / "tasks").mkdir()
        tiny.task_file(tasks, "quiz", tiny.quiz(4), fewshot_split="test")
        tiny.task_file(tasks, "riddle", tiny.quiz(6)[3:])
        group = {"group": "both", "task": ["quiz", "riddle"], "aggregate_metric_list": [{"metric": "acc"}]}
        (tasks / "both.yaml").write_text(json.dumps(group))
        (self.folder / "grader.py").rename(tasks / "grader.py")
        generation = {
            "output_type": "generate_until",
            "generation_kwargs": {"until": ["."], "max_gen_toks": 4},
            "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        }
        story = Path(tiny.task_file(tasks, "story", [{"question": "The cat", "answer": "sat"}], **generation))
        story.write_text(story.read_text()[:-1] + ", process_results: !function grader.score}")


def reads_a_file(checkpoint):
    return len(Path("story.txt").read_text())


def private(checkpoint):
    return pd.DataFrame({"note": ["PRIVATE" + "-ROW"], "hook": [len("https://hooks.example/in-the-source")]})


class Halved(measures.TextLoss):
    def run(self, checkpoint):
        hook = checkpoint.model.gpt_neox.embed_in.register_forward_hook(lambda _, __, output: output / 2)
        result = super().run(checkpoint)
        hook.remove()
        return result


class Shortens(measures.Measure):
    def run(self, checkpoint):
        checkpoint.config.max_position_embeddings = 8
        return 1


def faulty_sweeps(folder, hub):
    """Each met a fault of format 2's release. Run them in the folder of a `Study`."""
    for step in 0, 5, 10:
        model = _filled(tiny.model("convbert"), step)
        for name, weight in model.named_parameters():
            weight.data *= step > 0 or "output.dense" not in name
        saved = tiny.save(folder / f"convbert-{step}", model)
        hub.publish("lab/convbert", f"step{step}", {path.name: path.read_bytes() for path in saved.iterdir()})
    grid, text = HubCheckpoints("lab/tiny", step=STEPS), folder / "story.txt"
    return [
        (grid, {"base": measures.TextLoss(text), "halved": Halved(text), "reads": reads_a_file}, {}),
        (grid, {"shortens": Shortens(), "after": measures.TextLoss(text)}, {}),
        (grid, {"pairs": measures.Pairs(folder / "pairs.csv"), "private": private}, {}),
        (
            HubCheckpoints("lab/convbert", step=[0, 5, 10]),
            {"pairs": measures.Pairs(folder / "pairs.csv")},
            {},
        ),
    ]


def _filled(model, seed):
    """torch's random numbers differ between processors, and NumPy's whole numbers do not."""
    generator = np.random.RandomState(seed)
    for _, weight in sorted(model.named_parameters()):
        weight.data = torch.tensor(generator.randint(-64, 64, weight.shape) / 128, dtype=torch.float32)
    return model


def _files(model, tokenizer, seed):
    with tempfile.TemporaryDirectory() as folder:
        saved = tiny.save(folder, _filled(model, seed), tokenizer)
        return {path.name: path.read_bytes() for path in saved.iterdir()}
