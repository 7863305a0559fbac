"""Everything that knows ONNX. Its modules are imported only by a call of `to_onnx`."""
