"""Applying one transform, so that nothing but its own checkpoint's model is changed."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from stepgrid import scoring, weights
from stepgrid._support import NEVER_CANCELLED, reason_with_traceback
from stepgrid.checkpoints import HAS_EDITS, Checkpoint, name_of, refuse_unapplied
from stepgrid.errors import InputError, RunError, StepgridError
from stepgrid.measures import LoadedCheckpoint, Options
from stepgrid.runtime import (
    LibraryCode,
    RunOptions,
    Runtime,
    SharedModel,
    TransformedModel,
    Workbench,
    copy_with_own_data,
    generators_put_back,
)
from stepgrid.users_code import call_as_user

if TYPE_CHECKING:
    import torch

Parents = Callable[[], Iterator[Mapping[str, "torch.Tensor"]]]


def prepared_copy(transform: Any) -> Any:
    """The user's object is left as it is, so that it can go into another sweep."""
    copied = copy.copy(transform)
    vars(copied)["prepared"] = copied.prepare()
    return copied


def apply_transform(
    transform: Any, key: str, shared: TransformedModel, parents: Parents, afterwards: ExitStack
) -> None:
    """Of a prepared `Transform`, or a function. What is to end with the model goes on `afterwards`."""
    import torch

    name, code = name_of(transform), LibraryCode(type(shared.model).__module__.rpartition(".")[0])
    access = Workbench(shared, code)
    afterwards.callback(access.end)
    try:
        with scoring.default_torch_state(shared.device):
            usual_precision = _precision_on(shared.device)
            if hasattr(transform, "apply_for_good"):
                checkpoint = LoadedCheckpoint(access, key, Options(), parents=parents)
                made = _enter(copy_with_own_data(transform), checkpoint, afterwards)
                access.require_edits_entered()
                refuse_unapplied(name, made, shared.model)
            else:
                made = _call(transform, shared)
            has_changed_process = code.has_changed() or _precision_on(shared.device) != usual_precision
    except StepgridError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"The transform {name} failed. {reason_with_traceback(error)}") from error
    finally:
        access.is_applied = True
        code.restore()
    if has_changed_process:
        raise InputError(
            f"The transform {name} changed a class, a hook or a precision that the whole process shares. "
            "Change only the modules of checkpoint.model. For another precision, use dtype=."
        )
    if "tokenizer" in vars(access):
        _refuse_other_tokenizer(name, access.tokenizer, shared)
    if "config" in vars(access) and access.config != shared.config:
        raise InputError(
            f"The transform {name} changed a copy of the config. Change checkpoint.model.config."
        )
    if isinstance(made, torch.nn.Module) and made is not shared.model:
        shared.replace_model(made)
    vars(shared).pop("places", None)


def _enter(transform: Any, checkpoint: LoadedCheckpoint, afterwards: ExitStack) -> Any:
    """`apply` may lack its decorator, or have nothing to undo and so be no context manager at all."""
    import torch

    with torch.no_grad(), generators_put_back(inspect.unwrap(type(transform).apply)):
        returned = call_as_user(transform.apply, checkpoint)
        context = contextmanager(lambda: returned)() if inspect.isgenerator(returned) else returned
        return call_as_user(afterwards.enter_context, context) if hasattr(context, "__enter__") else returned


def _call(function: Callable[[Checkpoint], Any], shared: TransformedModel) -> Any:
    """It may edit the model, give the checkpoint another, or return another."""
    import torch

    checkpoint = shared.as_checkpoint(shared.plain_model())
    with generators_put_back(function):
        returned = call_as_user(function, checkpoint)
    if inspect.isgenerator(returned) or hasattr(returned, "__enter__"):
        raise InputError(
            f"{name_of(function)} yields, or returns a context manager. A function only has to make its "
            "change. For a context manager, subclass Transform."
        )
    if "tokenizer" in vars(checkpoint):
        _refuse_other_tokenizer(name_of(function), checkpoint.tokenizer, shared)
    model = vars(checkpoint).pop("model")
    refuse_unapplied(name_of(function), returned, model)
    return returned if isinstance(returned, torch.nn.Module) else model


def _refuse_other_tokenizer(name: str, tokenizer: Any, shared: SharedModel) -> None:
    if weights.state_of_tokenizer(tokenizer) != weights.state_of_tokenizer(shared.tokenizer):
        raise InputError(
            f"The transform {name} changed the tokenizer, but tasks use the checkpoint's own. Save the new "
            "model and tokenizer, and use LocalCheckpoints."
        )


def _precision_on(device: "torch.device") -> Any:
    import torch

    return torch.is_autocast_enabled(device.type), torch.get_float32_matmul_precision()


def apply_outside_a_sweep(transform: Any, checkpoint: Checkpoint, parents: Sequence[Checkpoint]) -> Any:
    """The checkpoint's model, with the change. It lasts for as long as the model does."""
    model, fetched, applied = checkpoint.model, checkpoint._fetched, _Lasting()
    assert fetched
    intact = SharedModel(checkpoint._spec, fetched, model.device, Runtime(RunOptions(), NEVER_CANCELLED))
    shared = TransformedModel(checkpoint._spec, intact, lambda *_: None)
    shared.model, shared.params = model, model.num_parameters()

    def weights_of_parents() -> Iterator[Mapping[str, "torch.Tensor"]]:
        for parent in parents:
            yield Checkpoint(parent._spec).model.to(model.device).state_dict()

    apply_transform(prepared_copy(transform), "", shared, weights_of_parents, applied)
    vars(shared.model).setdefault("_stepgrid_transforms", []).append(applied)
    if shared.edit_blocks:
        setattr(shared.model, HAS_EDITS, True)
    return shared.model.eval()


class _Lasting(ExitStack):
    """A context that nothing refers to would be ended. A copy of the model refers to the same one."""

    def __deepcopy__(self, _: Any) -> "_Lasting":
        return self
