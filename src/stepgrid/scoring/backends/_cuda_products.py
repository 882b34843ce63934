"""Float32's accuracy from half-precision products, which tensor cores do many times faster.

Each row of a matrix is scaled by a power of two, so that nothing overflows, and split into
`high = half(x)` and `low = half(x - high)`. Then

    x @ w.T  =  x.high @ w.high.T  +  x.low @ w.high.T  +  x.high @ w.low.T

to 22 bits. Weights that were stored in half precision have no low part, and "mixed" leaves out both.
Tensor cores truncate as they sum, so they sum only one block of features, and the blocks are added up
outside them (Ootomo and Yokota, arXiv 2203.03341).
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_FEW_ROWS = 128  # With no more, as in generation, small tiles keep more of the device at work.


class Halves(NamedTuple):
    """A float32 matrix, as `scales[:, None] * (high + low)`. Any part that is None changes nothing."""

    high: Tensor
    low: Tensor | None
    scales: Tensor | None

    def rows(self, wanted: Tensor) -> Tensor:
        """In float32."""
        values = self.high[wanted].float()
        if self.low is not None:
            values += self.low[wanted]
        return values if self.scales is None else values * self.scales[wanted, None]


class Tile(NamedTuple):
    """The part of a product that one program makes, and how many features it takes at a time."""

    rows: int
    columns: int
    features: int
    warps: int

    @property
    def options(self) -> dict[str, int]:
        sizes = {"ROWS": self.rows, "COLUMNS": self.columns, "BLOCK": self.features}
        return sizes | {"num_warps": self.warps, "num_stages": 3}


def tile_for(n_rows: int, device: torch.device) -> Tile:
    if n_rows <= _FEW_ROWS:
        return Tile(32, 64, 64, warps=4)
    # Three stages of four operands take 192 KB at 64 features, and 96 KB at 32.
    return Tile(128, 128, 64 if shared_memory_of(device) >= 200 * 1024 else 32, warps=8)


@cache
def shared_memory_of(device: torch.device) -> int:
    properties = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return getattr(properties, "shared_memory_per_block_optin", 0)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """On the device of the first argument, which need not be the current one."""
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **options)


def split(matrix: Tensor, *, with_low: bool) -> Halves:
    n_rows, features = matrix.shape
    high = matrix.new_empty((n_rows, features), dtype=torch.float16)
    low = torch.empty_like(high) if with_low else None
    scales = matrix.new_empty(n_rows, dtype=torch.float32)
    block = triton.next_power_of_2(features)
    rows = max(1, 4096 // block)
    sizes = {"FEATURES": features, "ROWS": rows, "BLOCK": block, "num_warps": 4 if block <= 4096 else 16}
    launch(_split, (triton.cdiv(n_rows, rows),), matrix.contiguous(), high, low, scales, n_rows, **sizes)
    return Halves(high, low, scales)


def halves_of_weight(stored: Tensor, *, with_low: bool) -> Halves:
    """Once it is scaled, a bfloat16 row is exact in float16, so it too has no low part."""
    if stored.dtype == torch.float16:
        return Halves(stored.contiguous(), None, None)
    return split(stored, with_low=with_low and stored.dtype != torch.bfloat16)


def multiply(x: Halves, weight: Halves, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias, in float32."""
    (n_rows, features), n_columns = x.high.shape, len(weight.high)
    if features != weight.high.shape[1]:
        raise ValueError(f"States of {features} features cannot meet a weight of {weight.high.shape[1]}.")
    product = x.high.new_empty((n_rows, n_columns), dtype=torch.float32)
    tile = tile_for(n_rows, x.high.device)
    grid = (triton.cdiv(n_rows, tile.rows) * triton.cdiv(n_columns, tile.columns),)
    launch(_multiply, grid, *x, *weight, bias, product, n_rows, n_columns, FEATURES=features, **tile.options)
    return product


@triton.jit(do_not_specialize=["n_rows"])
def _split(
    matrix, high, low, scales, n_rows, FEATURES: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    features = tl.arange(0, BLOCK)
    places = rows[:, None] * FEATURES + features[None, :]
    is_real = (rows[:, None] < n_rows) & (features[None, :] < FEATURES)
    values = tl.load(matrix + places, is_real, other=0.0).to(tl.float32)

    # The scale brings each row's largest value between 2 ** 14 and 2 ** 15. Exponents are biased by 127.
    exponents = tl.max(tl.abs(values), 1).to(tl.int32, bitcast=True) >> 23
    exponents = tl.minimum(tl.maximum(exponents, 30), 254) - 14
    tl.store(scales + rows, (exponents << 23).to(tl.float32, bitcast=True), rows < n_rows)
    scaled = values * ((254 - exponents) << 23).to(tl.float32, bitcast=True)[:, None]

    rounded = scaled.to(tl.float16)
    tl.store(high + places, rounded, is_real)
    if low is not None:
        tl.store(low + places, (scaled - rounded.to(tl.float32)).to(tl.float16), is_real)


@triton.jit
def place_of_tile(n_row_tiles, n_column_tiles):
    """Programs go down eight tiles of rows before they go across, so that they meet in the cache."""
    program = tl.program_id(0)
    return tl.swizzle2d(program // n_column_tiles, program % n_column_tiles, n_row_tiles, n_column_tiles, 8)


@triton.jit
def tile_of_product(
    x_high, x_low, x_scales, w_high, w_low, w_scales, bias, rows, columns,
    FEATURES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`rows` and `columns` must all exist."""
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, FEATURES, BLOCK):
        features = start + tl.arange(0, BLOCK)
        in_x = rows[:, None].to(tl.int64) * FEATURES + features[None, :]
        in_w = columns[None, :].to(tl.int64) * FEATURES + features[:, None]
        x_is_real, w_is_real = features[None, :] < FEATURES, features[:, None] < FEATURES
        x = tl.load(x_high + in_x, x_is_real, other=0.0)
        w = tl.load(w_high + in_w, w_is_real, other=0.0)
        if x_low is None:
            total = tl.dot(x, w, total)
        else:
            part = tl.dot(tl.load(x_low + in_x, x_is_real, other=0.0), w)
            if w_low is not None:
                part = tl.dot(x, tl.load(w_low + in_w, w_is_real, other=0.0), part)
            total += tl.dot(x, w, part)

    total *= tl.load(x_scales + rows)[:, None]
    if w_scales is not None:
        total *= tl.load(w_scales + columns)[None, :]
    if bias is not None:
        total += tl.load(bias + columns)[None, :]
    return total


@triton.jit(do_not_specialize=["n_rows"])
def _multiply(
    x_high, x_low, x_scales, w_high, w_low, w_scales, bias, product, n_rows, n_columns,
    FEATURES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row_tile, column_tile = place_of_tile(tl.cdiv(n_rows, ROWS), tl.cdiv(n_columns, COLUMNS))
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    columns = column_tile * COLUMNS + tl.arange(0, COLUMNS)
    tile = tile_of_product(
        x_high, x_low, x_scales, w_high, w_low, w_scales, bias, rows % n_rows, columns % n_columns,
        FEATURES, ROWS, COLUMNS, BLOCK,
    )  # fmt: skip
    is_real = (rows[:, None] < n_rows) & (columns[None, :] < n_columns)
    tl.store(product + rows[:, None].to(tl.int64) * n_columns + columns[None, :], tile, is_real)
