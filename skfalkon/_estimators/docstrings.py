"""The parts of the reference that the regressor and the classifier share."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARAMETERS = """\
kernel : str, callable or torch.nn.Module, default="matern"
    One of "matern", "rbf", "laplacian", "poly" (or "polynomial"), "sigmoid" and
    "linear". Or a function ``kernel(A, B)`` of two tensors that returns the block of
    shape ``(len(A), len(B))``; it gets the rows as they are, without `gamma`.
gamma : float, array-like, "scale", "auto" or None, default="scale"
    The metric: a number, a vector of shape (n_features,), or a symmetric positive
    semi-definite matrix. "scale" is 1 over the sum of the columns' variances (standard
    deviations for "laplacian"). "auto" and None are 1 / n_features.
nu : {0.5, 1.5, 2.5}, default=1.5
    The smoothness of the Matérn kernel.
degree : int, default=3
    The degree of the polynomial kernel.
coef0 : float, default=1.0
    The offset of the polynomial and sigmoid kernels.
n_centers : int, "auto" or "all", default="auto"
    The number of centres, and never more than there are distinct rows. "auto" is
    ``max(4000, 10 * sqrt(n_samples))``, up to 20,000 or what fits in memory. "all"
    is the exact kernel machine. With the kernel "matern", "rbf" or "laplacian",
    its memory grows as the rows do, and its time as their square.
centers : {"uniform", "rpcholesky", "kmeans"} or array-like, default="uniform"
    How to choose the centres; or the centres themselves, of shape
    (n_centers, n_features), which overrides `n_centers`.
fit_intercept : bool, default=True
    Whether to add an unpenalised constant.
solver : {"auto", "cholesky", "cg"}, default="auto"
    "cholesky" is exact and takes one pass over the rows. "cg" is Falkon's
    preconditioned conjugate gradients. "auto" picks the cheaper by a cost model.
tol : float, default=1e-3
    Iterations stop when each target's objective is estimated to be within this
    fraction of its minimum. Up to the default, a small problem is solved exactly.
max_iter : int, default=200
    The most iterations. Running out of them raises a `ConvergenceWarning`.
warm_start : bool, default=False
    Whether `fit` keeps the last fit's centres and starts from its coefficients.
device : str or list of str, default="auto"
    "cpu", "cuda", "cuda:1", or a list of devices that share the rows. "auto" is CUDA
    if it works, and the GPU that X lies on if it is a CUDA tensor. It warns once of a
    GPU that torch finds but cannot use.
backend : {"auto", "numba", "triton", "nvrtc", "keops", "torch"}, default="auto"
    Who computes the kernel products. "auto" chooses by the device and the shape of the
    problem, and warns if its choice fails and another takes over; a named one raises.
dtype : {"auto", "float32", "float64"}, default="auto"
    The precision of kernel entries. "auto" takes float32 for large or float32 data,
    and moves to float64 if rounding would show in the predictions.
memory_limit : int, str or None, default=None
    Working memory for each device, beyond the data: bytes, or a size such as "4GB".
    None is what is free.
random_state : int, RandomState instance or None, default=None
    Seeds the choice of centres. Pass an int for the same model in every fit.
verbose : int, default=0
    If positive, show a progress bar.
warp : list of length n_features, default=None
    For each column, None or a pair of arrays ``(knots, images)`` in the units of X: an
    increasing piecewise linear map that is applied before `gamma`, and goes on straight
    beyond its ends. X must be dense. `GradientKernelSearchCV` can learn it."""

_ATTRIBUTES = """\
centers_ : {ndarray, sparse array} of shape (n_centers, n_features)
    The centres, in the units of X.
dual_coef_ : ndarray of shape (n_centers,) or (n_centers, n_targets)
    The coefficient of each centre.
intercept_ : float or ndarray of shape (n_targets,)
    The constant term.
gamma_ : float or ndarray
    The metric that was used.
warp_ : list of length n_features, or None
    The warps that were used.
kernel_ : str, callable or torch.nn.Module
    The kernel that was used; of a module, a copy on the CPU.
n_iter_ : int
    The number of iterations; 1 for the direct solver.
validation_scores_ : ndarray of shape (n_iter_,)
    The `score` of `X_val` after each iteration, if that was given. Under another
    regression loss than the squared one, it is D² of that loss in place of R².
solver_ : str
    The solver that was used.
backend_ : str
    The backend that was used.
device_ : str or list of str
    The device or devices that were used.
dtype_ : str
    The precision of kernel entries, in `predict` too.
n_features_in_ : int
    The number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their names, if X had string column names."""


def with_shared_docs(
    cls: Class, parameters: str = _PARAMETERS, attributes: str = _ATTRIBUTES
) -> Class:
    """Fill in the docstring's ``<parameters>`` and ``<attributes>``."""
    if cls.__doc__:
        # Python 3.13 strips the indentation of docstrings; earlier versions keep it.
        margin = "\n    " if "\n    <parameters>" in cls.__doc__ else "\n"
        for mark, text in (("<parameters>", parameters), ("<attributes>", attributes)):
            cls.__doc__ = cls.__doc__.replace(mark, text.replace("\n", margin))
    return cls
