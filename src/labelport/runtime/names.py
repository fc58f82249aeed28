"""The names of the models and tensors that the steps share."""

CLASSIFY = "classify"
ADMIT = "admit"
PREPROCESS = "preprocess"
NETWORK = "network"
FUSED = "fused"
PREVIEW = "preview"
CLASSIFY_VIEWS = "classify_views"
CUT_VIEWS = "cut_views"
ADMIT_VIEWS = "admit_views"
CUT = "cut"
PUBLIC_MODELS = (CLASSIFY, CLASSIFY_VIEWS, CUT_VIEWS, PREVIEW)

IMAGE = "IMAGE"
ENCODED = "ENCODED"
PIXELS = "PIXELS"
PROBABILITIES = "PROBABILITIES"
TICKET = "TICKET"
AREA = "AREA"
TICKET_BYTES = 32

VIEWS = "VIEWS"
FIVE_CROP = "FIVE_CROP"
JPEG_QUALITY = "JPEG_QUALITY"
SIZE = "SIZE"
GEOMETRY = "GEOMETRY"
GEOMETRY_COLUMNS = 14
PLAN = "PLAN"
MOST_VIEWS = 32

# The parameter of a front's config that names the version of `fused` it hands its images to.
ENGINE_PARAMETER = "engine"

# The ONNX nodes that round a batch up, and cut the answers back, have names that begin so.
PADDING_NODES = "labelport.padding"

PIPELINE_FILE = "model.dali"
NETWORK_FILE = "model.onnx"
LABELS_FILE = "labels.txt"
SETTINGS_FILE = "settings.json"
SAMPLE_FILE = "sample.jpg"
