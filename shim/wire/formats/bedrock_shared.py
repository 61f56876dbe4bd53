"""What Bedrock's endpoints have in common: errors, which are told apart by the name of an exception."""

from collections.abc import Mapping
from typing import ClassVar

from shim.wire.format import Ask, Format
from shim.wire.framing import Event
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


class BedrockFormat(Format):
    distinctive_path = True
    final_status = 424
    own_domains: ClassVar[tuple[str, ...]] = ("amazonaws.com", "api.aws")
    provider = "aws.bedrock"
    usual_errors: ClassVar = {
        400: ("The provided request is not valid.", ""),
        403: ("You don't have access to the model with the specified model ID.", ""),
        429: ("Too many requests, please wait before trying again.", ""),
        500: ("The system encountered an unexpected error during processing. Try your request again.", ""),
        503: ("Bedrock is unable to process your request.", ""),
    }

    def is_providers(self, path: str, headers: Mapping[str, str]) -> bool:
        return "amz-sdk-request" in headers

    def error_body(self, failure: Failure) -> Json:
        """AWS's clients take the name from `__type` where the header is missing."""
        return {"message": failure.message, "__type": _exception_name(failure.status)}

    def error_headers(self, status: int) -> dict[str, str]:
        return {"x-amzn-errortype": _exception_name(status)}

    def error_event(self, ask: Ask, failure: Failure, first: bool = False, sequence: int = 0) -> bytes:
        name = _stream_exception_name(failure.status)
        return self.streaming.error({"message": failure.message}, name, first)

    def too_long(self, ask: Ask, tokens: int, window: int) -> Failure | None:
        return Failure(400, "Input is too long for requested model.")

    def retired(self, ask: Ask, path: str) -> Failure:
        return Failure(
            404,
            "This model version has reached the end of its life. "
            "Please refer to the AWS documentation for more details.",
        )

    def raises(self, event: Event) -> bool:
        return event.name == "error" and not event.problem


def _exception_name(status: int) -> str:
    if status >= 500:
        return _NAMES.get(status, "InternalServerException")
    return _NAMES.get(status, "ValidationException")


def _stream_exception_name(status: int) -> str:
    """A stream has fewer kinds, and typed clients know no others."""
    return _IN_STREAM.get(_exception_name(status), "modelStreamErrorException")


def failure_in(body: Json) -> Failure | None:
    message = string(body.get("message") or body.get("Message"))
    if not message:
        return None
    name = string(body.get("__type")).rpartition("#")[2]
    return Failure(_STATUSES.get(name, 502), message, name, body)
