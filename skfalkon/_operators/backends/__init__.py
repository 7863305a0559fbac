"""Who computes kernel products. Compilers are imported only when they are chosen."""

from .choice import BACKEND_NAMES, Factory, Work, choose_backend, is_fused
from .torch_tiles import Block, Stored, TorchBackend
