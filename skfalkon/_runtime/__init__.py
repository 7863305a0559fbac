"""The machine: its devices, memory, threads and dense linear algebra."""

from .budget import Budget
from .devices import CPU, DeviceSpec, resolve_devices
from .forks import watch_forks
from .records import Record, map_arrays
from .threads import row_slices
from .torch_modes import own_torch_state

watch_forks()
