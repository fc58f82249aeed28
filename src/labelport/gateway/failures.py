"""An error as a reply, in the form that each route's callers expect."""

from starlette.responses import JSONResponse

from labelport_client import BadRequest, LabelportError, Timeout, Unauthorized


class StalledUpload(Timeout):
    status = 408


class NotFound(BadRequest):
    status = 404


class WrongMethod(BadRequest):
    status = 405


class ModelNotFound(NotFound):
    pass


class ModelVersionNotFound(NotFound):
    pass


class Broken(LabelportError):
    code, status = "unavailable", 500


_TORCHSERVE_TYPES = {
    400: "BadRequestException",
    401: "InvalidKeyException",
    404: "ResourceNotFoundException",
    405: "MethodNotAllowedException",
    413: "RequestEntityTooLargeException",
    429: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
}


def reply_for(error: LabelportError, path: str, retry_after: int = 1) -> JSONResponse:
    body: object = {"error": error.as_json()}
    if path in ("/predict", "/"):
        body = {"error": str(error)}
    elif path.startswith("/predictions/"):
        kind = _TORCHSERVE_TYPES.get(error.status, "InternalServerException")
        body = {"code": error.status, "type": kind, "message": str(error)}
        if isinstance(error, ModelNotFound | ModelVersionNotFound):
            kind = f"{type(error).__name__}Exception"
            body = {"code": error.status, "type": kind, "message": error.message}
    headers = {"Retry-After": str(retry_after)} if error.status in (429, 503) else {}
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(body, error.status, headers)
