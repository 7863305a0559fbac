"""The machine: its devices, memory, threads and dense linear algebra."""
