"""The public names and addresses of a labelport server."""

MODEL = "classify"
INPUT = "IMAGE"
OUTPUT = "PROBABILITIES"

HOST = "127.0.0.1"
HTTP_PORT = 8000
GRPC_PORT = 8001
METRICS_PORT = 8002
DEFAULT_URL = f"http://{HOST}:{HTTP_PORT}"
