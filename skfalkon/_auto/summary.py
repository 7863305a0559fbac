"""What a notebook shows of a fitted table estimator."""

import html
from abc import abstractmethod
from typing import Any

from .._printing import Summarised, Summary, score_name


class BlendSummary(Summarised):
    """Shows each recipe with its weight and score."""

    cv_results_: dict[str, Any]
    scoring: Any
    time_feature_: Any
    later_score_: float

    @property
    @abstractmethod
    def _default_scoring(self) -> str:
        """The name of the score that `scoring=None` stands for."""

    def _diagram(self) -> str:
        # scikit-learn's reads every fitted attribute, and so would compute the importances.
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _summary(self) -> Summary | None:
        if not hasattr(self, "cv_results_"):
            return None
        if hasattr(self, "tuning_"):  # A refit's scores are those of its tuning.
            score = self.tuning_["scores"]["name"]
        else:  # It was saved before format 6.
            score = score_name(self.scoring, self._default_scoring)
        columns = (self.cv_results_[key] for key in ("recipe", "weight", "mean_test_score"))
        *recipes, blend = zip(*columns, strict=True)
        recipes.sort(key=lambda row: -row[1])
        rows = [
            (name, f"{weight:.2f}", f"{value:.4g}") for name, weight, value in [*recipes, blend]
        ]
        headline = f"Held-out {score}: {blend[2]:.4g}. Most weight: {recipes[0][0]}."
        if self.time_feature_ is not None:
            headline += (
                f" On held-out stretches of {self.time_feature_!r}: {self.later_score_:.4g}."
            )
        return Summary(headline, [("recipe", "weight", score), *rows])
