apiVersion: v2
name: labelport
description: An image-classification endpoint on Triton, DALI and ONNX Runtime
version: 0.2.2
appVersion: 0.2.2
kubeVersion: ">=1.27.0-0"
