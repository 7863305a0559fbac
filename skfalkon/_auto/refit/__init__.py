"""What a table estimator has learned but for its coefficients, and fits that start from that."""

from .record import Tuned, TuningRecord, recipes_of, schema_from_tuning, settings_of
from .refitter import Refitter
from .units import Units, marks_of
