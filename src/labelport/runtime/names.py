"""The names of the models and tensors that the steps share."""

CLASSIFY = "classify"
ADMIT = "admit"
PREPROCESS = "preprocess"
NETWORK = "network"
FUSED = "fused"

IMAGE = "IMAGE"
ENCODED = "ENCODED"
PIXELS = "PIXELS"
PROBABILITIES = "PROBABILITIES"
TICKET = "TICKET"
SIZES = "SIZES"
FAULTS = "FAULTS"

BATCH_MULTIPLE = "labelport.batch_multiple"

PIPELINE_FILE = "model.dali"
NETWORK_FILE = "model.onnx"
LABELS_FILE = "labels.txt"
SAMPLE_FILE = "sample.jpg"
