"""Pictures of fitted models, in the manner of scikit-learn's displays."""

from .descent import DescentDisplay
from .effects import EffectDisplay
from .metric import MetricDisplay
from .warps import WarpDisplay
