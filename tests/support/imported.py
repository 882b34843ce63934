"""Results files as lm-eval writes them."""

import json


def write_results(path, model_args="", acc=0.5, task="piqa", **config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"results": {task: {"acc": acc}}, "config": {"model_args": model_args, **config}})
    )
    return path
