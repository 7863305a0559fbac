"""From valid rows and parameters to a `KernelModel`. Nothing here touches an estimator."""

from .parameters import Parameters, draw_seed
from .plan import Plan, make_plan
from .size import automatic_n_centers
from .training import Fit, Training
from .training_data import Data
