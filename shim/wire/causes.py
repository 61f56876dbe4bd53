"""What an error says about its cause. Gateways mix the codes, so one table serves all.

A cause is why the same request to the same upstream can only fail again:

    overflow  the request is too long
    request   anything else about it: a bad image, a policy block, a parameter that the model lacks
    key       the credential is refused
    account   the quota or the credit is spent
    model     the model is retired, or was never there

An error without one is the provider's, and may pass.
"""

import re
from typing import Literal

from shim.wire.jsonish import Json, as_text, obj, objs, string

Cause = Literal["overflow", "request", "key", "account", "model"]

# These hold under any status. Gateways send an overflow as a 500, and providers a spent account as a 429.
_CODES: dict[Cause, str] = {
    "overflow": """context_length_exceeded context_window_exceeded model_context_window_exceeded
        exceed_context_size_error request_too_large request_body_too_large_after_decoding
        document_text_limit_exceeded""",
    "request": """invalid_prompt data_residency_mismatch inference_hook_denied thread_already_continued
        invalid_image invalid_image_format invalid_base64_image invalid_image_url invalid_image_mode
        image_too_large image_too_small image_parse_error image_file_too_large image_file_not_found
        unsupported_image_media_type empty_image_file failed_to_download_image
        image_dimensions_too_large""",
    # 1113 is z.ai's.
    "account": """insufficient_quota credit_balance_exhausted usage_not_included usage_limit_reached
        budget_reached budget_exceeded billing_hard_limit_reached billing_not_active 1113""",
}
_NAMED = {code: cause for cause, codes in _CODES.items() for code in codes.split()}
_POLICY = re.compile(r"_policy(?:_violation)?$")
_SPEND_LIMIT = re.compile(r"spend_limit_(?:exceeded|reached)$")
_DAILY = re.compile("PerDay|Daily")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Many hosts have no code for these. "Too many tokens" and "exceeded your current quota" are left out,
# because Bedrock and Gemini say so of limits that lift within a minute.
_WORDINGS: dict[Cause, re.Pattern[str]] = {
    "overflow": _any_of(
        r"(?:exceed(?:s|ed)?|(?:longer|greater|larger) than|too (?:long|large) for) [\w' ]{0,40}"
        r"context (?:window|length|size|limit)",
        r"context[ _]?(?:window|length|size|limit)[ _]?(?:is |was )?exceed",
        r"maximum (?:context|prompt) length",
        r"(?:prompt|input) (?:is )?too long",
        r"input token count .{0,40}exceeds the maximum",
        r"prompt token count of \d+ exceeds",
        r"exceeds (?:the )?maximum allowed input length",
        r"longer than the maximum model length",
        r"exceeded model token limit",
        r"reduce the length of the messages",
        r"input .{0,30}is too large to process",
        r"too many input tokens",
        r"`max_new_tokens` must be <=",
        r"context length of only",
    ),
    "request": _any_of(
        r"(?:image|audio) input is not supported",
        r"missing data required for image input",
        r"(?:failed to|unable to|could not|cannot) (?:load|decode|process|identify) (?:the |input )?image",
        r"\b(?:invalid|unsupported|corrupt(?:ed)?) image\b",
        r"image: unknown format",
        # llama.cpp answers these with a 500.
        r"requires --jinja flag",
        r"cannot use both json_schema and grammar",
        # And LiteLLM and Ollama these.
        r"invalid user message at index",
        r"no input provided",
    ),
    "account": _any_of(
        r"credit balance is too low",
        r"insufficient (?:account )?(?:balance|credits)",
        r"reached your specified (?:workspace )?API usage limits",
        r"budget has been exceeded|crossed budget|exceeded budget",
    ),
}
_SEARCHED = 600  # characters of a message; further on, it may be quoting the prompt
_STATUS_OF: dict[Cause, int] = {"overflow": 400, "request": 400, "account": 429}

# These only tell one refusal from another. Under a 5xx, a gateway may just have lost its way to the model.
_BY_STATUS: dict[int, Cause] = {401: "key", 402: "account", 413: "overflow"}
_NO_MODEL = _any_of(
    r"model_(?:not_found|decommissioned|deprecated|retired)|invalid_model|DeploymentNotFound",
    r"\bmodel\b.{0,120}(?:not found|does not exist|decommissioned|retired|end of its life)",
    r"\bmodel\b.{0,120}(?:has been deprecated|no longer (?:available|supported))(?! with| for)",
    r"\bmodels/\S+ is (?:not found|no longer available)",
    r"not_found_error model: ",
    r"Publisher Model `\S+` (?:was )?not found",
    r"(?:invalid|unknown) model\b|not a valid model|model identifier is invalid|no endpoints found for ",
)
_NO_KEY = _any_of(r"api[ _-]?key", r"security token", r"authentication_error")
_DELAY = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)s")


def named_cause(code: str, message: str, error: Json | None) -> Cause | None:
    """The cause of an error that no repeat can help, whatever its status."""
    fields = obj(error)
    details = fields.get("details")
    for name in (code, fields.get("code"), fields.get("type"), obj(details).get("error_code")):
        word = as_text(name).lower()
        if word in _NAMED:
            return _NAMED[word]
        if _POLICY.search(word):
            return "request"
        if _SPEND_LIMIT.search(word):
            return "account"
    quotas = [quota for detail in objs(details) for quota in objs(detail.get("violations"))]
    if any(_DAILY.search(string(quota.get("quotaId"))) for quota in quotas):
        return "account"
    # OpenRouter puts the provider's own words in `metadata.raw`.
    for text in (message, string(obj(fields.get("metadata")).get("raw"))):
        for cause, wording in _WORDINGS.items():
            if wording.search(text[:_SEARCHED]):
                return cause
    return None


def refusal_cause(status: int, code: str, message: str) -> Cause:
    """The cause of a 4xx that is not transient, and has no `named_cause`."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    words = f"{code} {message[:_SEARCHED]}"
    if _NO_MODEL.search(words):
        return "model"
    if status == 403 or _NO_KEY.search(words):  # Google and xAI refuse a key with a 400
        return "key"
    return "request"


def final_status(code: str, error: Json | None, message: str = "") -> int | None:
    """The status that an error with a `named_cause` deserves, or None for any other."""
    cause = named_cause(code, message or string(obj(error).get("message")), error)
    if cause is None:
        return None
    return _STATUS_OF[cause]


def retry_delay(error: Json | None) -> float:
    """Google puts the wait in the error's details, and sends no header."""
    for detail in objs(obj(error).get("details")):
        if delay := _DELAY.fullmatch(string(detail.get("retryDelay"))):
            return float(delay[1])
    return 0.0
