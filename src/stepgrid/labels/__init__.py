"""A checkpoint's labels, templates that give them, hyperparameters, and selecting by them."""

from stepgrid.labels._hyperparameters import (
    comparable,
    family_label,
    hyperparameter_columns,
    hyperparameter_named,
    hyperparameter_names,
    in_family_order,
    split_family,
)
from stepgrid.labels._labels import (
    LABELS,
    UNNAMED,
    Labelling,
    model_name,
    one_label,
    plain_label,
    run_name,
    step_id,
    step_name,
)
from stepgrid.labels._selecting import (
    KnownByLabels,
    Names,
    Numbers,
    Steps,
    Tokens,
    match_hyperparameters,
    match_labels,
    match_tokens,
    means_last,
    select,
    step_rules,
    token_spans,
)
from stepgrid.labels._templates import STEP_NAME, RunTemplate, Template
from stepgrid.labels._versions import ingredients_of, transform_keys_in, transforms_in, with_transform
