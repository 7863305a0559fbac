"""From valid rows and parameters to a `KernelModel`. Nothing here touches an estimator."""

from .plan import Parameters, Plan, draw_seed, make_plan
from .training import Fit, Training
from .training_data import Data
