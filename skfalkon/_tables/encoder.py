"""`TableEncoder`, the scikit-learn transformer that turns a raw table into numbers."""

from copy import deepcopy
from dataclasses import KW_ONLY
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._compat import StrOptions, gives_pandas, validate_params
from .._constructors import with_constructor
from .._printing import ShortRepr
from .._state import VersionedState, undone_on_failure
from .columns import (
    Column,
    Table,
    as_later_frame,
    check_separator,
    fullest_columns,
    labels_of,
    part_of,
    read_table,
    sparse_table,
)
from .headers import find_columns
from .kinds import Fitted, LazyTarget, coding_from, fit_column
from .layout import Layout
from .linear import LinearScore, could_help, fit_score, helps
from .pairs import PairCoding, choose_pairs, fit_pair
from .reading.levels import level_of
from .targets import KnownTargets, Target, target_suffixes


@with_constructor
class TableEncoder(ShortRepr, VersionedState, TransformerMixin, BaseEstimator):
    """Turn a raw table into dense numbers that suit a kernel.

    `fit` decides once whether each column is a number, a category, a text, a date or a duration,
    or is constant and dropped. `transform` reads every later value as that kind, whatever its type.
    What can be read in two ways, or not at all, gives a warning with the column's name.

    Categories with more than 8 levels are also encoded by the mean of `y`. `fit_transform`
    cross-fits that, so on the training rows it differs from `fit` and then `transform`, which
    would show each row its own target. Read more in the :doc:`user guide </tables>`.

    Parameters
    ----------
    categorical_features : "auto" or array-like of str, int or bool, default="auto"
        The names, positions or mask of columns that are categories though they look like
        something else, such as integer codes. The other columns are still decided by their
        types and cells.
    text_features : "auto" or array-like of str, int or bool, default="auto"
        Columns that are free text, named in the same way. Those of several words a cell are found
        without it; name a column of codes or of misspelled words to use the pieces of its words.
    schema : dict, default=None
        The `schema_` of an earlier fit. It fixes each column's kind and outputs, whatever rows
        are fitted now. Scales and target encodings still come from those rows.
    random_state : int, RandomState instance or None, default=None
        Draws the folds of the target encodings. None gives the same folds at every fit.

    Attributes
    ----------
    column_to_kind_ : dict
        For the name of each input column, "number", "category", "text", "date", "duration" or
        "constant". Of a sparse matrix it lists the fullest columns, and the whole as "sparse".
    output_to_input_ : dict
        For the name of each output column, in order, that of its input column.
    schema_ : dict
        The kinds and outputs, as plain data that JSON can hold.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, unless none is a string. Then they are called "x0", "x1" and so on.

    Examples
    --------
    >>> import pandas as pd
    >>> from skfalkon import TableEncoder
    >>> table = pd.DataFrame({"rent": ["$950", "?", "$1,200.50"], "town": ["Ely", "Ayr", "Ely"]})
    >>> encoder = TableEncoder().fit(table)
    >>> encoder.column_to_kind_
    {'rent': 'number', 'town': 'category'}
    >>> encoder.get_feature_names_out().tolist()
    ['rent', 'rent_missing', 'town_Ayr', 'town_Ely']
    >>> encoder.transform(pd.DataFrame({"rent": [950], "town": [" ely"]})).round(2)
    array([[-1.,  0.,  0.,  1.]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "categorical_features": [StrOptions({"auto"}), "array-like"],
        "text_features": [StrOptions({"auto"}), "array-like"],
        "schema": [dict, None],
        "random_state": ["random_state"],
    }

    _: KW_ONLY
    categorical_features: Any = "auto"
    text_features: Any = "auto"
    schema: dict[str, Any] | None = None
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: Any, y: Any = None) -> "TableEncoder":
        """Decide each column's kind, and learn its scale or its levels.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A pandas or polars frame, an Arrow table, an array or a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets. Without them there is no target encoding.

        Returns
        -------
        self : object
            The fitted encoder.
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and encode the same rows so that none is shown its own target.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A pandas or polars frame, an Arrow table, an array or a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets. Without them there is no target encoding.

        Returns
        -------
        encoded : ndarray of shape (n_samples, n_outputs)
            Finite float64 values.
        """
        with undone_on_failure(self):
            table, fitted, crossed = self._fit(X, y)
            read = [each.rows for each in fitted]
            return self._layout.cross_fitted(table.columns, read, crossed, slice(table.n_rows))

    def transform(self, X: Any) -> np.ndarray:
        """Encode new rows.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            The columns that `fit` had, in any types. A frame's are found by their names, in any
            order and beside others. One row may be a Series or a dict.

        Returns
        -------
        encoded : ndarray of shape (n_samples, n_outputs)
            Finite float64 values.
        """
        if not hasattr(self, "_layout"):
            check_is_fitted(self)
        out = self._layout.write(*self._read(frame := as_later_frame(X)))
        if isinstance(X, pd.Series) and gives_pandas(self):  # Its index is not that of the rows.
            return pd.DataFrame(out, frame.index)  # type: ignore[no-any-return]
        return out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input columns, if `fit` was given none.

        Returns
        -------
        names : ndarray of str
            Each begins with the name of its input column.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if "sparse" in self.schema_:
            names = [*names[self.schema_["sparse"]], "sparse"]
        outputs = self._layout.outputs(list(names), self.column_to_kind_)
        return np.array([output.name for output in outputs], dtype=object)

    def _fit(self, X: Any, y: Any) -> tuple[Table, list[Fitted], list[np.ndarray]]:
        """Returns the table, its fitted columns, and the cross-fitted target encodings."""
        validate_params(self)
        known, sparse = y if isinstance(y, KnownTargets) else KnownTargets(y), {}
        with undone_on_failure(self):
            if sp.issparse(X):
                X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)
                full = (self.schema or {}).get("sparse")
                sparse["sparse"] = fullest_columns(X) if full is None else full
                if max(sparse["sparse"], default=0) >= X.shape[1]:
                    raise ValueError("The schema is for a wider matrix than X. Use schema=None.")
                table = sparse_table(X, sparse["sparse"])
            else:
                self._check_header(table := read_table(X), reset=True)
            texts = list(map(level_of, table.labels or ()))
            self._headers = texts if len(set(texts)) == len(table.columns) else None
            check_separator(table.columns)
            columns, entries = self._declared(table), self._entries(table.columns)
            target = self._target(known, table)
            fitted = [
                fit_column(c, entry, target) for c, entry in zip(columns, entries, strict=True)
            ]
            codings = {c.name: each.coding for c, each in zip(columns, fitted, strict=True)}
            crossed = [each.crossed for each in fitted if each.crossed is not None]
            targets = target().entries if target and crossed else []
            self.schema_: dict[str, Any] = {
                "columns": {name: coding.entry() for name, coding in codings.items()},
                "targets": deepcopy(targets),
                **sparse,
            }
            places = self.schema.get("pairs", []) if self.schema else []
            if known.pairs and targets and not self.schema:
                places = choose_pairs(fitted, len(targets))
            pairs = [fit_pair(a, b, fitted, target()) for a, b in places] if target else []
            self.schema_ |= {"pairs": places} if places else {}
            self._layout = Layout(
                list(codings.values()), [pair for pair, _ in pairs], target_suffixes(targets)
            )
            crossed += [values for _, values in pairs]
            wanted = "score" in self.schema if self.schema else known.pairs and could_help(fitted)
            if wanted and target:
                self._add_score(table, fitted, crossed, target())
            self.column_to_kind_ = {name: coding.kind for name, coding in codings.items()}
            outputs = self._layout.outputs(list(codings), codings)
            self.output_to_input_ = {o.name: columns[o.sources[0]].name for o in outputs}
        return table, fitted, crossed

    def _add_score(
        self, table: Table, fitted: list[Fitted], crossed: list[np.ndarray], target: Target
    ) -> None:
        """Give the table's linear score an output, if a schema has it or else if it helps."""
        layout, (score, values) = self._layout, fit_score(fitted, target.regress)
        if self.schema is None:
            read = [each.rows for each in fitted]
            if not helps(
                values, partial(layout.cross_fitted, table.columns, read, crossed), target
            ):
                return
        crossed.append(values)
        self.schema_["score"] = True
        self._layout = Layout(layout.codings, layout.pairs, target_suffixes(target.entries), score)

    def _read(self, frame: Any) -> tuple[list[Column], list[Any], int]:
        """The columns, what each one's coding reads in it, and the number of rows."""
        columns, n_rows = self._later_columns(frame)
        pairs = zip(self._layout.codings, columns, strict=True)
        return columns, [coding.read(c) for coding, c in pairs], n_rows

    def _later_columns(self, frame: Any) -> tuple[list[Column], int]:
        """The columns under the names that they had at `fit`, and the number of rows."""
        table = self._later_table(frame)
        names, columns = list(self.column_to_kind_), table.columns
        if table.labels != names:
            columns = [c._replace(name=name) for c, name in zip(columns, names, strict=True)]
        return columns, table.n_rows

    def _later_table(self, frame: Any) -> Table:
        """The columns that `fit` had, in its order."""
        places = None
        if "sparse" in self.schema_:
            matrix = validate_data(
                self, frame, reset=False, accept_sparse="csr", ensure_all_finite=False
            )
            return sparse_table(matrix, self.schema_["sparse"])
        if sp.issparse(frame):
            raise TypeError("X is sparse, but fit had a dense table. Pass X.toarray().")
        if (labels := labels_of(frame)) is not None and self._headers is not None:
            in_order = labels == self._headers  # The search would take long beside one row.
            places = [] if in_order else find_columns(self._headers, labels)
        table = read_table(part_of(frame, slice(None), places) if places else frame, False)
        if places is None:
            self._check_header(table, reset=False)
        return table

    def _check_header(self, table: Table, reset: bool) -> None:
        """Let scikit-learn record or check the names, which it can always read from pandas."""
        header = np.empty((1, len(table.columns)))
        if any(isinstance(label, str) for label in table.labels or ()):
            header = pd.DataFrame(header, columns=[column.name for column in table.columns])
        validate_data(self, header, reset=reset, skip_check_array=True)

    def _named_in(self, parameter: str, table: Table) -> set[int]:
        """The places of the columns that a parameter lists."""
        if isinstance(given := getattr(self, parameter), str):
            return set()
        asked, names = np.asarray(given), [column.name for column in table.columns]
        if sp.issparse(table.columns[-1].values) and asked.size:
            raise ValueError(f"A sparse matrix holds only numbers. Leave {parameter} out.")
        if asked.dtype.kind == "b" and asked.shape == (len(names),):
            asked = np.flatnonzero(asked)
        # An integer is a position if there is one, and otherwise a header such as 2023.
        keyed = table.labels or (), names, range(len(names))
        places = {key: place for keys in keyed for place, key in enumerate(keys)}
        keys = asked.ravel().tolist()
        if unknown := [key for key in keys if key not in places or isinstance(key, bool)]:
            raise ValueError(
                f"{parameter} has {unknown[:5]}, but takes the names of X's columns, their "
                f"positions below {len(names)}, or a mask of that length."
            )
        return {places[key] for key in keys}

    def _declared(self, table: Table) -> list[Column]:
        """The columns, with those of `categorical_features` and `text_features` marked."""
        levels, texts = (
            self._named_in(f"{kind}_features", table) for kind in ("categorical", "text")
        )
        if both := [table.columns[place].name for place in levels & texts]:
            raise ValueError(
                f"{both} are in categorical_features and in text_features. Choose one."
            )
        return [
            column._replace(declared=column.declared or place in levels, is_text=place in texts)
            for place, column in enumerate(table.columns)
        ]

    def _entries(self, columns: list[Column]) -> list[Any]:
        """Each column's entry in the schema, or None if there is no schema."""
        if self.schema is None:
            return [None] * len(columns)
        if self.schema.keys() - {"pairs", "score", "sparse"} != {"columns", "targets"}:
            raise ValueError("schema must be the schema_ of a fitted TableEncoder, or None.")
        known, names = list(self.schema["columns"]), [column.name for column in columns]
        unnamed = [f"x{i}" for i in range(len(names))]
        if len(known) != len(names) or (known != names and unnamed not in (known, names)):
            raise ValueError(
                f"The schema is for the columns {known}, but X has {names}. Give those columns in "
                "that order, or use schema=None."
            )
        return list(self.schema["columns"].values())

    def _target(self, known: KnownTargets, table: Table) -> LazyTarget:
        entries = self.schema["targets"] if self.schema else None
        if known.y is None:
            if entries:
                raise ValueError("The schema has target encodings. Pass y, or use schema=None.")
            return None
        random = check_random_state(0 if self.random_state is None else self.random_state)
        return cache(partial(Target, known, table, entries, random.randint(2**31 - 1)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = {"text_features": "auto"} | state
        if version >= 6 or "schema_" not in state:
            return state
        names = state.get("feature_names_in_")
        return state | {"_headers": None if names is None else list(names)}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if layout := state.pop("_layout", None):
            state["_codings"] = [coding.state() for coding in layout.codings]
            state["_pairs"] = [tuple(pair) for pair in layout.pairs]
            state["_score"] = layout.score and tuple(layout.score)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            {
                key: value
                for key, value in state.items()
                if key not in ("_codings", "_pairs", "_score")
            }
        )
        if codings := state.get("_codings"):
            self._layout = Layout(
                [coding_from(coding) for coding in codings],
                [PairCoding(*pair) for pair in state["_pairs"]],
                target_suffixes(self.schema_["targets"]),
                LinearScore(*score) if (score := state.get("_score")) else None,
            )
