"""A real Trainer that keeps one checkpoint. It copies each one aside, for the test to compare with."""

import shutil
import sys
import time
from pathlib import Path

import torch
import transformers

from support import tiny


class KeepCopies(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        name = f"checkpoint-{state.global_step}"
        shutil.copytree(Path(args.output_dir, name), Path(args.output_dir).with_name("copies") / name)
        time.sleep(0.4)


if __name__ == "__main__":
    torch.set_num_threads(1)
    rows = torch.randint(300, (16, 12), generator=torch.Generator().manual_seed(0))
    arguments = transformers.TrainingArguments(
        sys.argv[1], max_steps=16, save_steps=2, save_total_limit=1, learning_rate=0.01, disable_tqdm=True
    )
    data = [{"input_ids": row, "labels": row} for row in rows]
    trainer = transformers.Trainer(
        tiny.model(), arguments, train_dataset=data, processing_class=tiny.tokenizer(), callbacks=[KeepCopies]
    )
    trainer.data_collator = transformers.default_data_collator
    trainer.train()
