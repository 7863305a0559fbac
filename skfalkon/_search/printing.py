"""What a notebook shows of a fitted search."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._printing import Summarised, Summary, score_name

# These keep the table to a few lines that fit a notebook's cell.
_MOST_CANDIDATES, _LONGEST_VALUE = 5, 30


def _brief(value: Any) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def _candidate_name(params: dict[str, Any], shape: str) -> str:
    choices = (f"{name.rpartition('__')[2]}={_brief(value)}" for name, value in params.items())
    return ", ".join([*choices, shape if shape == "untuned" else f"{shape} metric"])


class SearchSummary(Summarised):
    """Shows the winner, and the best of the other candidates."""

    cv_results_: dict[str, Any]
    best_index_: int
    refit: Any
    scoring: Any

    def _summary(self) -> Summary | None:
        if not hasattr(self, "best_index_"):
            return None
        results = self.cv_results_
        metrics = [
            key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")
        ]
        metric = self.refit if self.refit in metrics else metrics[0]
        scores = results[f"mean_test_{metric}"]
        if metric == "score":
            metric = score_name(self.scoring, "accuracy" if is_classifier(self) else "r2")
        others = [
            place for place in np.argsort(-scores, kind="stable") if place != self.best_index_
        ]
        rows = [
            (_candidate_name(results["params"][i], results["gamma_shape"][i]), f"{scores[i]:.4g}")
            for i in [self.best_index_, *others][:_MOST_CANDIDATES]
        ]
        headline = f"Held-out {metric}: {rows[0][1]}. Best of {len(scores)}: {rows[0][0]}."
        return Summary(headline, [("candidate", metric), *rows])
