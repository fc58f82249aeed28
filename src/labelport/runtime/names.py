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
AREA = "AREA"
TICKET_BYTES = 32

# The ONNX nodes that round a batch up, and cut the answers back, have names that begin so.
PADDING_NODES = "labelport.padding"

PIPELINE_FILE = "model.dali"
NETWORK_FILE = "model.onnx"
LABELS_FILE = "labels.txt"
SAMPLE_FILE = "sample.jpg"
