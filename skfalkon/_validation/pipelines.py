"""The one walker of pipelines and target transformers, which reaches the model at their end."""

import copy
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from .._estimators import BaseFalkon


class Chain(NamedTuple):
    """An estimator taken apart: its `wrappers`, the outermost first, and the `model` inside."""

    wrappers: list[Pipeline | TransformedTargetRegressor]
    model: Any

    @classmethod
    def of(cls, estimator: Any) -> "Chain":
        wrappers = []
        while isinstance(estimator, Pipeline | TransformedTargetRegressor):
            wrappers.append(estimator)
            if isinstance(estimator, Pipeline):
                estimator = estimator.steps[-1][1]
            else:
                estimator = getattr(estimator, "regressor_", estimator.regressor)
        return cls(wrappers, estimator)

    @classmethod
    def of_falkon(cls, estimator: Any) -> "Chain":
        """The chain of an estimator that the search can tune."""
        if not isinstance((chain := cls.of(estimator)).model, BaseFalkon):
            raise TypeError(
                "GradientKernelSearchCV tunes a FalkonRegressor or FalkonClassifier, alone, at "
                "the end of a Pipeline, or in a TransformedTargetRegressor. It got "
                f"{chain.model!r}. Use FalkonRegressor in place of KernelRidge or SVR, and "
                "FalkonClassifier in place of SVC; for other models use GridSearchCV."
            )
        return chain

    @property
    def prefix(self) -> str:
        """What comes before the names of the model's parameters, among those of the whole."""
        names = (w.steps[-1][0] if isinstance(w, Pipeline) else "regressor" for w in self.wrappers)
        return "".join(f"{name}__" for name in names)

    @property
    def front(self) -> list[Pipeline]:
        """The steps that X passes through, as a slice of each pipeline that has any."""
        return [w[:-1] for w in self.wrappers if isinstance(w, Pipeline) and len(w) > 1]

    def around(self, model: Any, transforms_rows: bool = True) -> Any:
        """A copy of the fitted wrappers with this model inside, and perhaps without the `front`."""
        for wrapper in map(copy.copy, reversed(self.wrappers)):
            if isinstance(wrapper, Pipeline):
                *earlier, (name, _) = wrapper.steps
                wrapper.steps = [*(earlier if transforms_rows else ()), (name, model)]
            else:
                wrapper.regressor_, wrapper.regressor = model, clone(model)
                if hasattr(model, "feature_names_in_"):
                    wrapper.feature_names_in_ = model.feature_names_in_
            model = wrapper
        return model

    def input_names(self) -> Any:
        """The names of the columns that reach the model after a fit, or None."""
        names = getattr([*self.wrappers, self.model][0], "feature_names_in_", None)
        for steps in self.front:
            try:
                names = steps.get_feature_names_out(names)
            except (AttributeError, ValueError):  # A step does not name its outputs.
                names = None
        return getattr(self.model, "feature_names_in_", names)
