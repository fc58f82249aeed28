"""Build a Triton model repository: weights, ONNX graph, DALI pipeline and configs."""
