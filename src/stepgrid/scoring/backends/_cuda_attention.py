"""Attention over rows of prefix trees, with no mask in memory. See `plan/_packing.py`.

Each product is three of TensorFloat-32, which is how torch's own kernel reaches float32's accuracy.
"""

import triton
import triton.language as tl
from torch import Tensor

from stepgrid.scoring._softmax import BITS_PER_NAT
from stepgrid.scoring.backends import _cuda_products

# Queries in a program, and keys that it takes at a time. Wider heads take fewer, or registers would spill.
_TOKENS = 64


def attend_in_trees(
    subtree_ends: Tensor, query: Tensor, keys: Tensor, values: Tensor, scale: float | None
) -> Tensor:
    """[row, token, head, feature], from three of [row, head, token, feature]."""
    n_rows, n_heads, width, features = query.shape
    if keys.shape[2] != width:
        raise ValueError("The keys are not those of the queries' own tokens.")
    query, keys, values = (x if x.stride(3) == 1 else x.contiguous() for x in (query, keys, values))
    attended = query.new_empty((n_rows, width, n_heads, values.shape[3]))
    block = max(16, triton.next_power_of_2(max(features, values.shape[3])))
    tokens = max(16, min(_TOKENS, _TOKENS * 32 // block))
    _cuda_products.launch(
        _attend,
        (n_rows * n_heads, triton.cdiv(width, tokens)),
        *(query, keys, values, subtree_ends.contiguous(), attended),
        *(*query.stride()[:3], *keys.stride()[:3], *values.stride()[:3]),
        *(width, BITS_PER_NAT * (features**-0.5 if scale is None else scale)),
        HEADS=n_heads,
        GROUP=n_heads // keys.shape[1],
        FEATURES=features,
        VALUE_FEATURES=values.shape[3],
        TOKENS=tokens,
        BLOCK=block,
    )
    return attended


@triton.jit
def _load_tokens(start, token_stride, tokens, width, FEATURES: tl.constexpr, BLOCK: tl.constexpr):
    features = tl.arange(0, BLOCK)
    is_real = (tokens[:, None] < width) & (features[None, :] < FEATURES)
    places = start + tokens[:, None] * token_stride + features[None, :]
    return tl.load(places, is_real, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["width"])
def _attend(
    query, keys, values, subtree_ends, attended,
    query_row, query_head, query_token, key_row, key_head, key_token, value_row, value_head, value_token,
    width, scale,
    HEADS: tl.constexpr, GROUP: tl.constexpr, FEATURES: tl.constexpr, VALUE_FEATURES: tl.constexpr,
    TOKENS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The arguments that are named after a dimension are strides."""
    row, head = tl.program_id(0).to(tl.int64) // HEADS, tl.program_id(0) % HEADS
    first = tl.program_id(1) * TOKENS
    asking = first + tl.arange(0, TOKENS)
    query += row * query_row + head * query_head
    keys += row * key_row + head // GROUP * key_head
    values += row * value_row + head // GROUP * value_head
    queries = _load_tokens(query, query_token, asking, width, FEATURES, BLOCK)

    peak = tl.full((TOKENS,), -1e30, tl.float32)  # Two infinities could not be subtracted.
    total = tl.zeros((TOKENS,), tl.float32)
    weighted = tl.zeros((TOKENS, BLOCK), tl.float32)
    start = 0
    while start <= first:
        asked = start + tl.arange(0, TOKENS)
        ends = tl.load(subtree_ends + row * width + asked, asked < width, other=0)
        if tl.max(ends) > first:  # Otherwise these keys are all on branches that have ended.
            asked_keys = _load_tokens(keys, key_token, asked, width, FEATURES, BLOCK)
            scores = tl.dot(queries, tl.trans(asked_keys), input_precision="tf32x3")
            is_ancestor = (asked[None, :] <= asking[:, None]) & (asking[:, None] < ends[None, :])
            scores = tl.where(is_ancestor, scores, float("-inf"))
            # The scale comes after the subtraction, since scores can be huge, and yet close together.
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            weights = tl.exp2((scores - new_peak[:, None]) * scale)
            fading = tl.exp2((peak - new_peak) * scale)
            asked_values = _load_tokens(values, value_token, asked, width, VALUE_FEATURES, BLOCK)
            weighted = weighted * fading[:, None] + tl.dot(weights, asked_values, input_precision="tf32x3")
            total = total * fading + tl.sum(weights, 1)
            peak = new_peak
        start += TOKENS

    features = tl.arange(0, BLOCK)
    places = ((row * width + asking[:, None]) * HEADS + head) * VALUE_FEATURES + features[None, :]
    is_real = (asking[:, None] < width) & (features[None, :] < VALUE_FEATURES)
    tl.store(attended + places, weighted / tl.where(asking < width, total, 1.0)[:, None], is_real)
