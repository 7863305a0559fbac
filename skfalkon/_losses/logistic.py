"""The loss of logistic regression."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .base import Hessian, Loss


@dataclass(frozen=True)
class LogLoss(Loss):
    """The log loss of ±1 targets, over all columns jointly or each on its own.

    Merged rows have targets in between: (1 + t) / 2 is the share of the class.
    """

    multinomial: bool = False
    merges_rows = True

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        shares = (targets + 1) / 2
        if self.multinomial:
            return -(shares * scores.log_softmax(1)).sum(1, keepdim=True)
        return torch.logaddexp(scores, scores.new_zeros(())) - shares * scores

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.link(scores) - (targets + 1) / 2

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        p = self.link(scores)
        return Hessian(weights, p) if self.multinomial else Hessian(weights * p * (1 - p))

    def link(self, scores: Tensor) -> Tensor:
        return scores.softmax(1) if self.multinomial else scores.sigmoid()
