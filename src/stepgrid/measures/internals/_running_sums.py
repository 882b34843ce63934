"""Statistics of rows that come a batch at a time, and ridge regression, from sums of a fixed size."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class CrossProducts:
    """Of two sets of rows, X and Y, in float64. They may be the same.

    Each row is extended by its squared norm and by 1. The product of the extended matrices then holds all
    the sums that centring needs, though the means are known only at the end. Rows are measured from the
    first, so that a large mean costs no precision.
    """

    def __init__(self) -> None:
        self._sums: Any = None
        self._origins: Any = None
        self.count = 0

    def add(self, x: "Tensor", y: "Tensor | None" = None) -> None:
        """Leave out `y` if Y is X."""
        if self._origins is None:
            self._origins = x[0].clone(), (x if y is None else y)[0].clone()
        left = _extended(x - self._origins[0])
        right = left if y is None else _extended(y - self._origins[1])
        self._sums = left.T @ right if self._sums is None else self._sums.addmm_(left.T, right)
        self.count += len(x)

    def means(self) -> "tuple[Tensor, Tensor]":
        """Of X and of Y."""
        x_mean, y_mean = self._means_from_origins()
        return x_mean + self._origins[0], y_mean + self._origins[1]

    def centred(self) -> "Tensor":
        """X.T @ Y, with the columns' means removed."""
        sums = self._sums
        return sums[:-2, :-2] - sums[:-2, -1:] * sums[-1:, :-2] / self.count

    def dependence(self, *, debiased: bool) -> float:
        """The squared norm of `centred`, which is HSIC with linear kernels, up to a factor."""
        plain, sums, n = self.centred().square().sum(), self._sums, self.count
        if not debiased:
            return float(plain)
        # With these weights, an extended row adds up to its squared distance from the mean.
        of_x, of_y = map(_distance_weights, self._means_from_origins())
        products, totals = of_x @ sums @ of_y, (of_x @ sums[:, -1]) * (sums[-1] @ of_y)
        return float(plain - n / (n - 2) * products + totals / ((n - 1) * (n - 2)))

    def _means_from_origins(self) -> "tuple[Tensor, Tensor]":
        return self._sums[:-2, -1] / self.count, self._sums[-1, :-2] / self.count


def _extended(rows: "Tensor") -> "Tensor":
    import torch

    return torch.cat([rows, rows.square().sum(1, keepdim=True), rows.new_ones((len(rows), 1))], 1)


def _distance_weights(mean: "Tensor") -> "Tensor":
    import torch

    return torch.cat([-2 * mean, mean.new_ones(1), mean.square().sum()[None]])


class Fit(NamedTuple):
    weight: "Tensor"  # [feature, target]
    intercept: "Tensor"

    def __call__(self, x: "Tensor") -> "Tensor":
        return x @ self.weight + self.intercept


class Ridge:
    def __init__(self) -> None:
        self._xx, self._xy = CrossProducts(), CrossProducts()

    def add(self, x: "Tensor", y: "Tensor") -> None:
        """[row, feature] and [row, target], in float64."""
        self._xx.add(x)
        self._xy.add(x, y)

    def fit(self, penalty: float) -> Fit:
        """The intercept is not penalised."""
        import torch

        covariance = self._xx.centred()
        spread = (covariance.diagonal().clamp(min=0) / self._xx.count).sqrt()
        spread = torch.where(spread > 0, spread, 1)[:, None]
        system = covariance / spread / spread.T
        system.diagonal().add_(penalty)
        weight = torch.linalg.solve(system, self._xy.centred() / spread) / spread
        x_mean, y_mean = self._xy.means()
        return Fit(weight, y_mean - x_mean @ weight)
