"""An image-classification endpoint on Triton, DALI and ONNX Runtime."""
