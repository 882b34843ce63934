"""Ridge regression on standardised states, from running sums."""

from typing import TYPE_CHECKING, NamedTuple

from stepgrid.measures.internals._running_sums import CrossProducts, Extender

if TYPE_CHECKING:
    from torch import Tensor


class Fit(NamedTuple):
    weight: "Tensor"  # [feature, target]
    intercept: "Tensor"

    def __call__(self, x: "Tensor") -> "Tensor":
        return x @ self.weight + self.intercept


class Ridge:
    def __init__(self) -> None:
        self._xx, self._xy = CrossProducts(), CrossProducts()
        self._extend_x, self._extend_y = Extender(), Extender()

    def add(self, x: "Tensor", y: "Tensor") -> None:
        """[row, feature] and [row, target], in float64."""
        extended = self._extend_x(x)
        self._xx.add(extended, extended)
        self._xy.add(extended, self._extend_y(y))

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
        return Fit(weight, y_mean + self._extend_y.origin - (x_mean + self._extend_x.origin) @ weight)
