"""Every ending, item, block and event that the installed SDKs know has its place here.

A newer SDK with a new one fails these tests. Decide what it means, teach the reader, and add it below.
An item that no reader knows counts as an answer, which switches off the judging of the reply around it.
"""

from typing import Annotated, Literal, get_args, get_origin

import anthropic.types as claude
import anthropic.types.beta as claude_beta
import botocore.session
import ollama
import openai.types.beta as openai_beta
import openai.types.chat as chat
import openai.types.responses as responses
import pytest
from google.genai import types as genai
from pydantic import BaseModel

from shim.judge import judge
from shim.wire import read_reply
from shim.wire.endings import meaning
from shim.wire.jsonish import dumps
from tests import sdks
from tests.builders import ask

sdks.need_current()

BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")
WORDS = "The gauge is read at the north steps."


def members(annotation):
    """The classes or the literal values that a type allows."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) is list or not get_args(annotation):
        return [] if annotation is type(None) else [annotation]
    return [member for inner in get_args(annotation) for member in members(inner)]


def values(model, field):
    return members(model.model_fields[field].annotation)


def by_type(*unions):
    return {name: model for union in unions for model in members(union) for name in values(model, "type")}


def example(annotation, depth=0):
    """A value with every field set, and with words wherever there can be any."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)[0]
    first = members(annotation)[0]
    if get_origin(first) is list:
        return [example(get_args(first)[0], depth)]
    if isinstance(first, type) and issubclass(first, BaseModel) and depth < 4:
        fields = first.model_fields.items()
        return {field.alias or name: example(field.annotation, depth + 1) for name, field in fields}
    if first is str:
        return WORDS
    return first if isinstance(first, str) else None


def places(**names):
    return {name: place for place, listed in names.items() for name in listed.split()}


def judged(format, body):
    """The kinds of a whole reply's parts, and its verdict."""
    asked = ask(format)
    reply = read_reply(asked, dumps(body))
    return ["media" if part.media else part.kind for part in reply.parts], judge(asked, reply).kind


ENDINGS = places(
    stop="stop completed end_turn stop_sequence STOP",
    tool_calls="tool_calls function_call tool_use",
    length="""length incomplete max_output_tokens max_messages reasoning_deadline_exceeded max_tokens
        model_context_window_exceeded MAX_TOKENS""",
    content_filter="""content_filter refusal guardrail_intervened content_filtered SAFETY RECITATION LANGUAGE
        BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION ESCALATION
        PUP_LIMITED_DISABLED MODEL_ARMOR""",
    error="""failed cancelled server_timeout schema_enforcement_failed malformed_model_output
        malformed_tool_use MALFORMED_FUNCTION_CALL NO_IMAGE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS
        MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE""",
    pause="queued in_progress steered pause_turn compaction CONTINUATION",
    unknown="FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER",  # they say nothing, so the content decides
)


def test_every_ending_has_its_meaning():
    known = [
        *values(chat.chat_completion.Choice, "finish_reason"),
        *values(chat.chat_completion_chunk.Choice, "finish_reason"),
        *members(responses.ResponseStatus),
        *members(openai_beta.BetaResponseStatus),
        *values(responses.response.IncompleteDetails, "reason"),
        *values(openai_beta.beta_response.IncompleteDetails, "reason"),
        *members(claude.StopReason),
        *members(claude_beta.BetaStopReason),
        *[reason.value for reason in genai.FinishReason],
        *BEDROCK.shape_for("StopReason").enum,
    ]
    assert {name: meaning(name).value for name in known} == ENDINGS


@pytest.mark.parametrize("reason", genai.BlockedReason)
def test_every_blocked_prompt_is_a_refusal(reason):
    assert judged("gemini", {"promptFeedback": {"blockReason": reason.value}}) == ([], "refused")


def check_beside_no_text(place, kinds, verdict):
    """What is no answer must not excuse an empty text."""
    assert kinds[0] == place
    if place in ("hosted", "bookkeeping", "reasoning"):
        assert verdict == "empty"


ITEMS = places(
    text="message",
    reasoning="reasoning",
    call="""function_call custom_tool_call computer_call local_shell_call shell_call apply_patch_call
        tool_search_call video_read_call video_metadata_call mcp_approval_request""",
    hosted="""web_search_call file_search_call code_interpreter_call mcp_call mcp_list_tools clock_call
        program program_output multi_agent_call agent_message tool_search_output clock_call_output
        multi_agent_call_output function_call_output custom_tool_call_output computer_call_output
        shell_call_output local_shell_call_output apply_patch_call_output video_read_call_output
        video_metadata_call_output""",
    bookkeeping="""compaction current_time_reminder reasoning_deadline configuration_update additional_tools
        mcp_approval_response""",
    media="image_generation_call",
)
SDK_ITEMS = by_type(openai_beta.BetaResponseOutputItem, responses.ResponseOutputItem)


@pytest.mark.parametrize("name", SDK_ITEMS)
def test_every_item_of_responses(name):
    item = example(SDK_ITEMS[name]) | {"type": name, "execution": "client"}
    empty = {"type": "message", "content": [{"type": "output_text", "text": ""}]}
    body = {"status": "completed", "output": [item, empty]}
    check_beside_no_text(ITEMS[name], *judged("openai-responses", body))


BLOCKS = places(
    text="text",
    reasoning="thinking redacted_thinking",
    call="tool_use",
    hosted="""server_tool_use mcp_tool_use mcp_tool_result web_search_tool_result web_fetch_tool_result
        advisor_tool_result code_execution_tool_result bash_code_execution_tool_result container_upload
        text_editor_code_execution_tool_result tool_search_tool_result""",
    bookkeeping="compaction fallback mcp_tool_listing",
)
SDK_BLOCKS = by_type(claude.ContentBlock, claude_beta.BetaContentBlock)


@pytest.mark.parametrize("name", SDK_BLOCKS)
def test_every_block_of_anthropic(name):
    body = {"stop_reason": "end_turn", "content": [example(SDK_BLOCKS[name]), {"type": "text", "text": ""}]}
    check_beside_no_text(BLOCKS[name], *judged("anthropic", body))


GEMINI_PARTS = places(
    text="text",
    call="functionCall",
    hosted="executableCode codeExecutionResult toolCall toolResponse functionResponse",
    media="inlineData fileData",
    opaque="audioTranscription",
    nothing="""thought thoughtSignature partMetadata mediaResolution mediaProcessing videoMetadata
        speechMetadata documentMetadata spreadsheetMetadata audioMetadata imageMetadata""",
)


@pytest.mark.parametrize("field", genai.Part.model_fields.values(), ids=lambda field: field.alias)
def test_every_part_of_gemini(field):
    part = {field.alias: example(field.annotation) or "set"}
    candidate = {"finishReason": "STOP", "content": {"parts": [part, {"text": ""}]}}
    kinds, verdict = judged("gemini", {"candidates": [candidate]})
    if GEMINI_PARTS[field.alias] == "nothing":
        assert (kinds, verdict) == (["text"], "empty")
    else:
        check_beside_no_text(GEMINI_PARTS[field.alias], kinds, verdict)


CONVERSE_BLOCKS = places(
    text="text citationsContent citation",
    reasoning="reasoningContent",
    call="toolUse",
    hosted="toolResult searchResult",
    media="image video audio document",
    bookkeeping="cachePoint toolAddition toolRemoval",
    opaque="guardContent",
)
CONVERSE_UNIONS = ("ContentBlock", "ContentBlockStart", "ContentBlockDelta")


@pytest.mark.parametrize("name", sorted({n for u in CONVERSE_UNIONS for n in BEDROCK.shape_for(u).members}))
def test_every_block_of_converse(name):
    content = [{name: WORDS if name == "text" else {"name": "n"}}, {"text": ""}]
    body = {"stopReason": "end_turn", "output": {"message": {"content": content}}}
    check_beside_no_text(CONVERSE_BLOCKS[name], *judged("bedrock-converse", body))


# `nothing` marks what is no output. Ollama's endings are free text, so its SDK lists none.
CHAT_FIELDS = places(
    text="content",
    refusal="refusal",
    call="tool_calls function_call",
    media="audio",
    nothing="role annotations",
)
OLLAMA_FIELDS = places(
    text="content", reasoning="thinking", call="tool_calls", media="images", nothing="role tool_name"
)


@pytest.mark.parametrize("model", [chat.ChatCompletionMessage, chat.chat_completion_chunk.ChoiceDelta])
def test_every_field_of_a_chat_message(model):
    for name, value in example(model).items():
        kinds, _ = judged("openai-chat", {"choices": [{"message": {name: value}, "finish_reason": "stop"}]})
        assert (kinds or ["nothing"]) == [CHAT_FIELDS[name]], name


def test_every_field_of_an_ollama_message():
    lists = {"images": ["aGk="], "tool_calls": [{"function": {"name": "n", "arguments": {}}}]}
    for name in ollama.Message.model_fields:
        kinds, _ = judged(
            "ollama", {"done": True, "message": {"content": ""} | {name: lists.get(name, WORDS)}}
        )
        assert (kinds or ["nothing"]) == [OLLAMA_FIELDS[name]], name


def test_ollama_has_no_new_field_around_the_message():
    known = """model created_at done done_reason total_duration load_duration prompt_eval_count eval_count
        prompt_eval_duration eval_duration message response thinking context logprobs image completed total"""
    assert {*ollama.ChatResponse.model_fields, *ollama.GenerateResponse.model_fields} == set(known.split())


def streamed(format, *frames):
    """The last of these events, once it has been read."""
    asked = ask(format, stream=True)
    reader = asked.format.reader(asked)
    *_, last = reader.feed(asked.framing.body([*frames]))
    return last


def effect(event):
    if event.grew and event.role.value in ("idle", "output", "call"):
        return "progress"
    return event.role.value


RESPONSES_EVENTS = places(
    progress="""output_text.delta refusal.delta reasoning_text.delta reasoning_summary_text.delta
        function_call_arguments.delta custom_tool_call_input.delta output_item.added output_item.done
        compaction.compacting""",
    ending="completed incomplete",
    broken="failed error",
    # They frame or repeat what other events hold.
    idle="""created queued in_progress content_part.added content_part.done output_text.done refusal.done
        output_text.annotation.added reasoning_text.done reasoning_summary_text.done
        reasoning_summary_part.added reasoning_summary_part.done function_call_arguments.done
        custom_tool_call_input.done audio.done audio.transcript.done""",
    # Each is progress in the item that it names.
    of_a_tool="""code_interpreter_call_code.delta code_interpreter_call_code.done
        code_interpreter_call.completed code_interpreter_call.in_progress code_interpreter_call.interpreting
        file_search_call.completed file_search_call.in_progress file_search_call.searching
        web_search_call.completed web_search_call.in_progress web_search_call.searching
        shell_call_command.added shell_call_command.delta shell_call_command.done
        shell_call_output_content.delta shell_call_output_content.done image_generation_call.completed
        image_generation_call.generating image_generation_call.in_progress image_generation_call.partial_image
        mcp_call_arguments.delta mcp_call_arguments.done mcp_call.completed mcp_call.failed
        mcp_call.in_progress mcp_list_tools.completed mcp_list_tools.failed mcp_list_tools.in_progress""",
    unread="audio.delta audio.transcript.delta",
)


@pytest.mark.parametrize("name", by_type(responses.ResponseStreamEvent, openai_beta.BetaResponseStreamEvent))
def test_every_event_of_responses(name):
    place = RESPONSES_EVENTS[name.removeprefix("response.")]
    data = {"type": name, "output_index": 0, "delta": WORDS, "item": {"type": "mcp_call"}}
    if place == "of_a_tool":
        opening = data | {"type": "response.output_item.added"}
        assert effect(streamed("openai-responses", (opening, ""), (data, ""))) == "progress"
    elif place == "unread":
        pieces = [(data | {"delta": f"{WORDS} {number}"}, "") for number in range(8)]
        assert effect(streamed("openai-responses", *pieces)) == "progress"
    else:
        assert effect(streamed("openai-responses", (data, ""))) == place


ANTHROPIC_EVENTS = places(
    idle="message_start content_block_stop",
    progress="content_block_start content_block_delta",
    ending="message_delta message_stop",
)
ANTHROPIC_DELTAS = places(
    progress="text_delta thinking_delta input_json_delta signature_delta compaction_delta",
    idle="citations_delta",
)


@pytest.mark.parametrize("name", by_type(claude.RawMessageStreamEvent, claude_beta.BetaRawMessageStreamEvent))
def test_every_event_of_anthropic(name):
    text = {"type": "text_delta", "text": WORDS, "stop_reason": "end_turn"}
    data = {"type": name, "index": 0, "delta": text, "content_block": text | {"type": "text"}}
    assert effect(streamed("anthropic", (data, name))) == ANTHROPIC_EVENTS[name]


def test_every_delta_of_anthropic():
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    found = {}
    for name, model in by_type(claude.RawContentBlockDelta, claude_beta.BetaRawContentBlockDelta).items():
        delta = {"type": "content_block_delta", "index": 0, "delta": example(model)}
        found[name] = effect(streamed("anthropic", (start, ""), (delta, "")))
    assert found == ANTHROPIC_DELTAS


BEDROCK_EVENTS = places(
    idle="messageStart contentBlockStop metadata",
    progress="contentBlockStart contentBlockDelta",
    ending="messageStop",
)


def test_every_event_of_bedrock():
    data = {"start": {"toolUse": {"name": "n"}}, "delta": {"text": WORDS}, "stopReason": "end_turn"}
    events = BEDROCK.shape_for("ConverseStreamOutput").members
    names = [name for name, shape in events.items() if not shape.metadata.get("exception")]
    assert {name: effect(streamed("bedrock-converse", (data, name))) for name in names} == BEDROCK_EVENTS
    invoked = BEDROCK.shape_for("ResponseStream").members
    assert [name for name, shape in invoked.items() if not shape.metadata.get("exception")] == ["chunk"]
