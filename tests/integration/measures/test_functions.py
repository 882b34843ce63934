"""Users' functions beside other tasks, and across sweeps."""

import torch

from stepgrid import evaluate


def norm(checkpoint):
    return checkpoint.model.lm_head.weight.norm()


def test_functions_are_computed_once_and_then_read_from_the_store(run, tmp_path, loads):
    tasks = {"norm": norm, "labels": lambda c: {"twice": 2 * c.step, "words": len(c.tokenizer)}}
    for _ in range(2):
        dataset = evaluate(run, tasks, tmp_path).squeeze()
    assert sorted(loads) == [0, 10, 200]
    assert dataset["twice"].sel(task="labels").values.tolist() == [0, 20, 400]
    assert dataset["value"].sel(task="norm", step=0) == norm(run[0]).item()


def test_a_function_cannot_alter_other_tasks(run):
    def vandal(checkpoint):
        for weight in checkpoint.model.parameters():
            weight.data.zero_()
        checkpoint.tokenizer.add_tokens(["The", " the"])
        torch.set_default_dtype(torch.float16)
        torch.set_grad_enabled(False)
        return 1

    expected = evaluate(run, ["agreement", norm], limit=4)
    assert (
        evaluate(run, [vandal, "agreement", norm], limit=4).sel(task=["agreement", "norm"]).equals(expected)
    )
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)
