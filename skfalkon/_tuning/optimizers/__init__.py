"""How the descent moves."""

from ..._losses import Loss
from ..objectives import OBJECTIVES
from .adam import Adam
from .autosgd import AutoSGD
from .base import Optimizer
from .lbfgs import LBFGS
from .natural import NaturalGradient
from .natural_cg import NaturalCG
from .torch_class import TorchOptimizer, check_class

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "adam": Adam,
    "lbfgs": LBFGS,
    "autosgd": AutoSGD,
    "natural": NaturalGradient,
    "natural_cg": NaturalCG,
}


def resolve_optimizer(optimizer: str | type) -> type[Optimizer]:
    """The optimiser for a name, or for a subclass of `torch.optim.Optimizer`."""
    return OPTIMIZERS[optimizer] if isinstance(optimizer, str) else TorchOptimizer.of(optimizer)


def check_combination(objective: str, optimizer: str | type, loss: Loss, definite: bool) -> None:
    """Refuse an objective, optimiser, loss and kernel that cannot work together."""
    if not isinstance(optimizer, str):
        check_class(optimizer)
    if OBJECTIVES[objective].validates:
        return
    if not loss.quadratic:
        raise ValueError(
            f"objective={objective!r} is a formula for the squared loss, but the estimator has "
            "another. Use objective='holdout', or loss='squared_error'."
        )
    if objective in ("evidence", "complexity") and not definite:
        raise ValueError(
            f"objective={objective!r} needs a positive definite kernel, which 'sigmoid' and "
            "'poly' with a negative coef0 are not. Use objective='holdout', 'loo' or 'gcv'."
        )
    if issubclass(resolve_optimizer(optimizer), NaturalGradient):
        raise ValueError(
            f"optimizer={optimizer!r} takes its curvature from validation predictions, which "
            f"objective={objective!r} does not make. Use objective='holdout', or "
            "optimizer='adam' or 'lbfgs'."
        )
