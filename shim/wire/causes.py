"""What an error object says about trying again. Gateways mix the codes, so one table serves all."""

import re

from shim.wire.jsonish import Json, as_text, obj, objs, string

_BLOCKED = """invalid_prompt bio_policy cyber_policy misalignment_policy_violation content_policy_violation
    image_content_policy_violation data_residency_mismatch inference_hook_denied context_length_exceeded
    thread_already_continued"""
# Providers send a spent account as a 429, though no wait lifts it. 1113 is z.ai's.
_SPENT = """insufficient_quota credit_balance_exhausted usage_not_included usage_limit_reached budget_reached
    budget_exceeded billing_hard_limit_reached billing_not_active 1113"""
_FINAL = dict.fromkeys(_BLOCKED.split(), 400) | dict.fromkeys(_SPENT.split(), 429)
_POLICY = re.compile(r"_policy(?:_violation)?$")
_SPEND_LIMIT = re.compile(r"spend_limit_(?:exceeded|reached)$")
_DAILY = re.compile("PerDay|Daily")
_DELAY = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)s")


def final_status(code: str, error: Json | None) -> int | None:
    """The status of an error that no repeat can help, or None for any other."""
    fields = obj(error)
    details = fields.get("details")
    for name in (code, fields.get("code"), fields.get("type"), obj(details).get("error_code")):
        word = as_text(name).lower()
        if word in _FINAL:
            return _FINAL[word]
        if _POLICY.search(word):
            return 400
        if _SPEND_LIMIT.search(word):
            return 429
    quotas = [quota for detail in objs(details) for quota in objs(detail.get("violations"))]
    if any(_DAILY.search(string(quota.get("quotaId"))) for quota in quotas):
        return 429
    return None


def retry_delay(error: Json | None) -> float:
    """Google puts the wait in the error's details, and sends no header."""
    for detail in objs(obj(error).get("details")):
        if delay := _DELAY.fullmatch(string(detail.get("retryDelay"))):
            return float(delay[1])
    return 0.0
