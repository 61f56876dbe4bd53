"""Bedrock's errors, which are told apart by the name of an exception."""

from shim.wire.jsonish import Json, string
from shim.wire.model import Failure

# Where two have one status, the first is the one that we write.
_STATUSES = {
    "ValidationException": 400,
    "ServiceQuotaExceededException": 400,
    "UnrecognizedClientException": 401,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelErrorException": 424,
    "ThrottlingException": 429,
    "ModelNotReadyException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}
_NAMES = {status: name for name, status in reversed(_STATUSES.items())} | {
    504: "ModelTimeoutException",
    529: "ServiceUnavailableException",
}
_IN_STREAM = {
    "ValidationException": "validationException",
    "ThrottlingException": "throttlingException",
    "InternalServerException": "internalServerException",
    "ServiceUnavailableException": "serviceUnavailableException",
}


def exception_name(status: int) -> str:
    if status >= 500:
        return _NAMES.get(status, "InternalServerException")
    return _NAMES.get(status, "ValidationException")


def stream_exception_name(status: int) -> str:
    """A stream has fewer kinds, and typed clients know no others."""
    return _IN_STREAM.get(exception_name(status), "modelStreamErrorException")


def failure_in(body: Json) -> Failure | None:
    message = string(body.get("message") or body.get("Message"))
    if not message:
        return None
    name = string(body.get("__type")).rpartition("#")[2]
    return Failure(_STATUSES.get(name, 502), message, name, body)
