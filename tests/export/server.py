"""Runs ONNX files for the tests, in a process that imports neither torch nor skfalkon.

It reads pickled pairs of a path and the inputs, and answers each with a pickled dict.
"""

import pickle
import sys
from functools import lru_cache

import onnxruntime
import psutil


@lru_cache(1)
def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def answer(path, inputs):
    try:
        (output,) = session_of(path).run(None, inputs)
    except Exception as error:  # onnxruntime's errors have no common base.
        return {"error": str(error)}
    return {"output": output}


def main():
    while request := pickle.load(sys.stdin.buffer):
        reply = answer(*request) | {"modules": set(sys.modules)}
        # onnxruntime keeps what it has allocated, so this is also its peak.
        reply["megabytes"] = psutil.Process().memory_info().rss / 1e6
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
