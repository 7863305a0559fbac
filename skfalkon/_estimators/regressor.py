"""Kernel ridge regression on Nyström centres."""

import warnings
from dataclasses import KW_ONLY
from functools import partial
from numbers import Real
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._compat import Interval, StrOptions
from .._constructors import with_constructor
from .._losses import REGRESSION_LOSSES, regression_loss
from .._model import Spread
from .base import BaseFalkon, can_stream
from .docstrings import with_shared_docs
from .fitting import Fit
from .input import Regression, Task, r2_of
from .prediction import Predictor

# What models of formats 1 to 4 were fitted with.
_SQUARED = {"loss": "squared_error", "epsilon": 1.35, "quantile": 0.5, "power": 1.5}


def warn_if_idle(name: str, value: float, loss: str) -> None:
    """For one who gives a quantile or a power, and forgets its loss."""
    own = {"quantile": "quantile", "power": "tweedie"}[name]
    if loss != own:
        message = f"{name}={value} has no effect with loss={loss!r}. To use it, pass loss={own!r}."
        warnings.warn(message, stacklevel=4)


@with_shared_docs
@with_constructor
class FalkonRegressor(MultiOutputMixin, RegressorMixin, BaseFalkon):
    """Kernel ridge regression for large data.

    The model is ``f(x) = sum_j c_j k(x, z_j) + b`` over the centres ``z_j``. It minimises
    ``sum_i w_i (y_i - f(x_i))**2 + alpha * c' K c``, where K is the kernel matrix of the
    centres. That equals `Nystroem` followed by `Ridge`, and `KernelRidge` when every
    row is a centre and there is no intercept. Other losses give a median, a quantile or the
    mean of a count or an amount; see the :doc:`user guide </losses>`.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=0.1
        The strength of the penalty, as in `Ridge`.
    <parameters>
    uncertainty : bool, default=False
        Whether to keep what ``predict(X, return_std=True)`` needs. That takes a slower pass
        over the rows, and two matrices of shape (n_centers, n_centers) in the model. On many
        rows, ``n_centers="all"`` needs neither: it approximates a row's spread from its neighbours.
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson", "tweedie", \
            "gamma"}, default="squared_error"
        Any other than the first minimises ``sum_i w_i loss_i + alpha / 2 * c' K c``, and has
        neither `partial_fit` nor `uncertainty`. The last three predict ``exp(f(x))``, and their
        loss is half the deviance. The others fit y in units of a robust measure of its spread.
    epsilon : float, default=1.35
        Where "huber" turns from squares to absolute errors, in units of a robust scale of the
        residuals. It is at least 1, as in `HuberRegressor`.
    quantile : float, default=0.5
        The share of targets that "quantile" puts below the prediction.
    power : float, default=1.5
        Under "tweedie", the power of the mean that the variance grows with: from 1, which is
        "poisson", to 2, which is "gamma".

    Attributes
    ----------
    <attributes>
    noise_variance_ : float or ndarray of shape (n_targets,)
        With `uncertainty`, the estimated variance of a target of weight 1 about f; one of
        weight w has 1 / w of it. The variance of the signal is this over `alpha`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from skfalkon import FalkonRegressor
    >>> X, y = make_friedman1(1500, n_features=5, random_state=0)
    >>> model = FalkonRegressor(n_centers=300, random_state=0).fit(X[:1000], y[:1000])
    >>> round(model.score(X[1000:], y[1000:]), 2)
    0.98
    """

    __metadata_request__predict: ClassVar[dict[str, bool]] = {"return_std": True}
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseFalkon._parameter_constraints,
        "alpha": [*BaseFalkon._parameter_constraints["alpha"], "array-like"],
        "uncertainty": ["boolean"],
        "loss": [StrOptions(set(REGRESSION_LOSSES))],
        "epsilon": [Interval(Real, 1, None, closed="left")],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "power": [Interval(Real, 1, 2, closed="both")],
    }

    _: KW_ONLY
    uncertainty: bool = False
    loss: str = "squared_error"
    epsilon: float = 1.35
    quantile: float = 0.5
    power: float = 1.5

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = {"uncertainty": False, **_SQUARED} | super()._migrated(state, version)
        if "_flat_output" in state:  # Each format has saved the first so many of these.
            known: Any = state.get("_fitted_loss", ())
            state["_fitted_loss"] = (*known, *list(_SQUARED.values())[len(known) :])
        return state

    def _validate_params(self) -> None:
        super()._validate_params()
        if self.loss == "squared_error" and self.quantile != 0.5:
            warn_if_idle("quantile", self.quantile, self.loss)
        if self.loss == "squared_error" and self.power != FalkonRegressor.power:
            warn_if_idle("power", self.power, self.loss)

    def _record_task(self, task: Task) -> None:
        super()._record_task(task)
        self._fitted_loss = self.loss, self.epsilon, self.quantile, self.power

    def _record_fit(self, fit: Fit) -> None:
        self.__dict__.pop("_spread", None)
        if fit.spread is not None:
            self._spread = fit.spread._asdict()
        super()._record_fit(fit)

    def _fitted_spread(self, asked: str, error: type[Exception]) -> Spread:
        self._settle()
        if "_spread" not in vars(self):
            raise error(
                f"{asked} needs a model that was fitted with uncertainty=True. Set that on the "
                "FalkonRegressor, and fit again."
            )
        return Spread(**self._spread)

    @property
    def noise_variance_(self) -> Any:
        """The variance of a target of weight 1 about f."""
        variances = self._fitted_spread("noise_variance_", AttributeError).noise_variances
        return float(variances[0]) if self._flat_output else variances

    def _task(self) -> Regression:
        return Regression(regression_loss(*self._fitted_loss), self._flat_output)

    @available_if(can_stream)
    def partial_fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> "FalkonRegressor":
        """Add a chunk of rows to a stream. If that fails, the estimator stays as it was.

        With given `centers` and `gamma`, any chunking gives the model of one `fit`. Otherwise
        they keep up with the stream. After `fit` it goes on from that model. The model is
        solved for when it is next used. With ``n_centers="all"``, or another loss than the
        squared one, there is no such method.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        self : object
            The estimator.
        """
        self._validate_params()
        self._add_chunk(X, y, sample_weight, None)
        return self

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.
        return_std : bool, default=False
            Whether to return the spread too, which needs ``uncertainty=True``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in float64. For a Dask X, a lazy Dask array.
        std : ndarray of the same shape
            With `return_std`, the standard deviation of f under the Gaussian process that the
            model is the mean of. For that of a new target, add `noise_variance_` to its square.
        """
        if not return_std:
            self._settle()
            return self._output(X, self._task().predictions)
        spread = self._fitted_spread("return_std=True", ValueError)
        return self._output(X), self._by_row(X, Predictor.deviations, spread)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        score : float
            R², averaged over the targets.
        """
        return self._measure(partial(r2_of, self), X, y, sample_weight)
