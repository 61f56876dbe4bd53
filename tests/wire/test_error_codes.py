"""Every error code of the installed SDKs has its place, and so have the errors that only a message tells."""

import json
import re
from inspect import get_annotations
from pathlib import Path
from typing import Literal, get_args, get_origin

import anthropic
import botocore.session
import pytest
from anthropic.types.shared import ErrorType
from google.rpc import code_pb2
from openai.types.responses import ResponseError

from shim.guard.attempt.gate import Handling
from shim.guard.attempt.machine import Attempt
from shim.guard.retry import cause_of, is_failure
from shim.judge import Contract
from shim.wire import content_type
from shim.wire.causes import named_cause, refusal_cause
from tests import sdks
from tests.builders import ask

# `provider` is the place of an error that may pass, and is retried.
RESPONSES = {
    "provider": "server_error rate_limit_exceeded vector_store_timeout",
    "request": """invalid_prompt data_residency_mismatch bio_policy misalignment_policy_violation
        invalid_image invalid_image_format invalid_base64_image invalid_image_url image_too_large
        image_too_small
        image_parse_error image_content_policy_violation invalid_image_mode image_file_too_large
        unsupported_image_media_type empty_image_file failed_to_download_image image_file_not_found""",
}
ANTHROPIC = {
    # The last three come from the memory and agent endpoints, as a 409, which Anthropic's SDK retries too.
    "provider": """rate_limit_error timeout_error api_error overloaded_error
        memory_precondition_failed_error memory_path_conflict_error conflict_error""",
    "request": "invalid_request_error not_found_error",
    "key": "authentication_error permission_error",
    "account": "billing_error",
}
# The codes in `error.details` come beside a status, which places those under 500 but for 409 and 429.
# Listed are all the rest, and those that say more than their status.
ANTHROPIC_DETAILS = {
    "provider": """change_outcome_unknown cmek_context_unavailable cmek_key_unreachable registration_pending
        storage_not_ready workspace_created_incomplete compaction_unavailable ramp_limit_exceeded
        schema_compilation_rate_limit_exceeded concurrent_membership_change external_key_changed
        plugin_name_taken scan_pending skill_name_taken skill_read_blocked_undecryptable
        storage_attached_during_archive""",
    "account": """contract_spend_limit_reached enforced_spend_limit_reached
        linked_organization_spend_limit_reached linked_organization_billing_unavailable""",
    "overflow": "request_body_too_large_after_decoding document_text_limit_exceeded",
}
GOOGLE = {
    "provider": """UNKNOWN DEADLINE_EXCEEDED RESOURCE_EXHAUSTED ABORTED ALREADY_EXISTS INTERNAL UNAVAILABLE
        DATA_LOSS""",
    "request": "CANCELLED INVALID_ARGUMENT NOT_FOUND FAILED_PRECONDITION OUT_OF_RANGE UNIMPLEMENTED",
    "key": "PERMISSION_DENIED UNAUTHENTICATED",
}
BEDROCK = {
    "provider": """InternalServerException ModelNotReadyException ModelTimeoutException ThrottlingException
        ServiceUnavailableException""",
    "request": """ConflictException ModelErrorException ModelStreamErrorException ResourceNotFoundException
        ServiceQuotaExceededException ValidationException""",
    "key": "AccessDeniedException",
}


def by_code(places):
    return {code: place for place, codes in places.items() for code in codes.split()}


def place(format, status, value, event=""):
    asked = ask(format, stream=bool(event))
    data = json.dumps(value)
    kind = "application/json"
    if event:
        data = f"event: {event}\ndata: {data}\n\n"
        kind = content_type(asked)
    attempt = Attempt(asked, Handling(), 0)
    attempt.on_headers(status, {"Content-Type": kind}, 0)
    attempt.on_bytes(data.encode(), 0)
    attempt.on_end(0)
    attempt.judge(Contract())
    assert attempt.verdict.kind == "error"
    assert is_failure(attempt) == (cause_of(attempt) is None)
    return cause_of(attempt) or "provider"


def test_every_code_of_a_failed_response():
    sdks.need_current()
    found = {}
    for code in get_args(ResponseError.model_fields["code"].annotation):
        response = {"status": "failed", "output": [], "error": {"code": code, "message": "No."}}
        event = {"type": "response.failed", "response": response}
        found[code] = place("openai-responses", 200, event, "response.failed")
    assert found == by_code(RESPONSES)


def test_every_type_of_anthropics_errors():
    sdks.need_current()
    found = {}
    for type in get_args(ErrorType):
        found[type] = place(
            "anthropic", 200, {"type": "error", "error": {"type": type, "message": "No."}}, "error"
        )
    assert found == by_code(ANTHROPIC)


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


def test_every_code_in_the_details_of_anthropics_errors():
    sdks.need_current()
    found = {}
    for kind in descendants(anthropic.APIStatusError):
        annotation = get_annotations(kind).get("error_code")
        if get_origin(annotation) is not Literal or ".beta" in kind.__module__:
            continue
        (code,) = get_args(annotation)
        error = {"message": "No.", "details": {"error_code": code}}
        where = place("anthropic", kind.status_code, {"type": "error", "error": error})
        if where not in ("request", "key"):
            found[code] = where
    assert found == by_code(ANTHROPIC_DETAILS)


def test_every_status_of_google():
    definition = Path(code_pb2.__file__).with_name("code.proto").read_text()
    found = {}
    for status, name in re.findall(r"HTTP Mapping: ([45]\d\d).*\n\s*(\w+) =", definition):
        error = {"code": int(status), "message": "No.", "status": name}
        found[name] = place("gemini", int(status), {"error": error})
    assert {*found, "OK"} == set(code_pb2.Code.keys())
    assert found == by_code(GOOGLE)


def test_every_exception_of_bedrock():
    sdks.need_current()
    found = {}
    for shape in botocore.session.get_session().get_service_model("bedrock-runtime").error_shapes:
        status = shape.metadata["error"]["httpStatusCode"]
        found[shape.name] = place("bedrock-converse", status, {"message": "No.", "__type": shape.name})
    assert found == by_code(BEDROCK)


@pytest.mark.parametrize(
    ("expected", "status", "message"),
    [
        ("overflow", 400, "prompt is too long: 213462 tokens > 200000 maximum"),
        ("overflow", 500, "The prompt exceeds the context window of this model."),
        ("overflow", 503, "litellm.ContextWindowExceededError: no"),
        ("overflow", 429, "This model's maximum context length is 8192 tokens."),
        ("overflow", 400, "request (2009 tokens) exceeds the available context size (512 tokens)"),
        ("overflow", 500, "The input token count (1196265) exceeds the maximum number of tokens allowed"),
        ("overflow", 424, "Input is too long for requested model."),
        ("overflow", 500, "the input length exceeds the context length"),
        ("overflow", 413, "Payload Too Large"),
        ("request", 500, "image input is not supported - hint: you may need to provide the mmproj"),
        ("request", 500, "tools param requires --jinja flag"),
        ("request", 400, "Unsupported parameter: 'stop' is not supported with this model."),
        ("request", 404, "Previous response with id 'resp_1' not found."),
        ("request", 404, "No endpoints found that support tool use."),
        ("key", 400, "API key not valid. Please pass a valid API key."),
        ("key", 403, "Forbidden"),
        ("account", 400, "Your credit balance is too low to access the Anthropic API."),
        ("account", 402, "Payment required"),
        ("model", 404, "This model version has reached the end of its life."),
        ("model", 404, "models/gemini-1.5-flash is not found for API version v1beta"),
        ("model", 404, "model 'llama3' not found"),
        ("model", 400, "The model `mixtral-8x7b-32768` has been decommissioned and is no longer supported."),
        ("model", 400, "The provided model identifier is invalid."),
        ("provider", 429, "Too many tokens, please wait before trying again."),
        ("provider", 429, "You exceeded your current quota, please check your plan and billing details."),
        ("provider", 500, "context deadline exceeded"),
        ("provider", 503, "model not found on this worker"),
    ],
)
@pytest.mark.parametrize("format", ["openai-chat", "anthropic", "gemini", "ollama", "bedrock-converse"])
def test_errors_that_only_their_words_tell_apart(format, expected, status, message):
    bodies = {"ollama": {"error": message}, "bedrock-converse": {"message": message}}
    assert place(format, status, bodies.get(format, {"error": {"message": message}})) == expected


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ("overflow", "The input is longer than the model's context length"),
        ("overflow", "This model's maximum prompt length is 131072"),
        ("overflow", "prompt token count of 70000 exceeds the limit of 64000"),
        ("overflow", "Input length 9000 exceeds the maximum allowed input length of 8160 tokens"),
        ("overflow", "The decoder prompt (length 5000) is longer than the maximum model length of 4096"),
        ("overflow", "Your request exceeded model token limit: 8192"),
        ("overflow", "Please reduce the length of the messages or completion"),
        ("overflow", "input (600 tokens) is too large to process. increase the physical batch size"),
        ("overflow", "Too many input tokens. Max input tokens: 8192"),
        ("overflow", "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        ("overflow", "The model is loaded with context length of only 4096 tokens"),
        ("request", "audio input is not supported"),
        ("request", "this model is missing data required for image input"),
        ("request", "Unable to process input image"),
        ("request", "You uploaded an unsupported image"),
        ("request", "image: unknown format"),
        ("request", "Cannot use both json_schema and grammar"),
        ("request", "Invalid user message at index 2"),
        ("request", "no input provided"),
        ("account", "Insufficient Balance"),
        ("account", "Insufficient credits"),
        ("account", "You have reached your specified workspace API usage limits"),
        ("account", "Budget has been exceeded! Current cost: 10.2"),
        (None, "failed to load model"),
        (None, "insufficient memory"),
        pytest.param(None, "x" * 600 + " prompt is too long", id="words that may be the prompt's"),
    ],
)
def test_each_wording_names_its_cause_in_the_message_or_as_openrouter_passes_it_on(expected, message):
    assert named_cause("", message, None) == expected
    assert named_cause("", "Provider returned error", {"metadata": {"raw": message}}) == expected


@pytest.mark.parametrize(
    ("expected", "code", "message"),
    [
        ("model", "DeploymentNotFound", "No."),
        ("model", "model_deprecated", "No."),
        ("model", "not_found_error", "model: claude-2"),
        ("model", "", "The model `text-davinci-003` has been deprecated"),
        ("model", "", "gpt-9 is not a valid model ID"),
        ("model", "", "No endpoints found for acme/one."),
        ("request", "", "For this model, temperature is no longer supported with tools"),
        ("key", "", "The security token included in the request is invalid"),
        ("key", "authentication_error", "No."),
    ],
)
def test_the_words_that_tell_one_400_from_another(expected, code, message):
    assert refusal_cause(400, code, message) == expected
