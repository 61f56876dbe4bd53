"""Tells shim where each LLM call was made, in a header that shim takes off again.

The header is added below the SDKs, after a request has been signed and logged. Only functions that return at
once are wrapped, so no traceback shows a frame of ours.

A framework often makes its calls in a task or a thread of its own, whose stack has none of the user's code.
So each of those remembers where it was started.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType, ModuleType
    from typing import Any

    SourceLine = tuple[str, int, str, bool]  # a file, a line, a function, and whether it is the user's

HEADER = "x-shim-site"
_LLM_PATHS = ("completions", "responses", "messages", "embed", "generate", "converse", "invoke", "/api/chat")
# These only carry a call, so their lines say nothing of who made it.
_CARRIERS = frozenset(
    """httpx httpx2 httpcore httpcore2 httpx_aiohttp requests urllib3 aiohttp anyio uvloop greenlet
    openai anthropic google ollama botocore boto3 aiobotocore groq mistralai cohere
    tenacity backoff wrapt opentelemetry nest_asyncio.py
    _pytest pytest pluggy pytest_asyncio click typer""".split()
)
_MOST = 6  # lines of each kind
_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SCRIPTS = os.path.join(sys.prefix, "bin") + os.sep
_COPY = os.environ.get("SHIM_COPY", "")
_ORIGIN = "_shim_origin"
_kinds: dict[str, str] = {}


def kind_of(file: str) -> str:
    """`user`, `framework`, or empty for a file that is neither."""
    if file not in _kinds:
        _, is_installed, rest = file.replace("dist-packages", "site-packages").rpartition("site-packages/")
        if file.startswith((_OURS, _SCRIPTS)) or (file.startswith("<") and file != "<string>"):
            _kinds[file] = ""
        elif is_installed:
            _kinds[file] = "" if rest.partition("/")[0] in _CARRIERS else "framework"
        else:
            _kinds[file] = "" if file.startswith(_STANDARD) else "user"
    return _kinds[file]


def _line(frame: FrameType) -> SourceLine:
    file = frame.f_code.co_filename
    return file, frame.f_lineno, frame.f_code.co_name, kind_of(file) == "user"


def _task() -> Any:
    asyncio = sys.modules.get("asyncio")
    if asyncio and hasattr(asyncio, "current_task") and asyncio._get_running_loop():
        return asyncio.current_task()
    return None


def _stack(frame: FrameType | None) -> tuple[list[SourceLine], list[SourceLine]]:
    """The lines of this task or thread, the innermost first, and those from which it was started."""
    task = _task()
    last = getattr(task.get_coro(), "cr_frame", None) if task else None
    lines = []
    while frame:
        code = frame.f_code
        if kind_of(code.co_filename):
            lines.append(_line(frame))
        elif code.co_name in ("run", "_bootstrap_inner") and code.co_filename.startswith(_STANDARD):
            origin = getattr(frame.f_locals.get("self"), _ORIGIN, None)
            if origin is not None:
                return lines, origin
        if frame is last:
            return lines, getattr(task, _ORIGIN, [])
        frame = frame.f_back
    return lines, []


def _here() -> list[SourceLine]:
    lines, origin = _stack(sys._getframe(1))
    if not any(line[3] for line in lines):
        lines += origin
    inner = next((index for index, line in enumerate(lines) if line[3]), len(lines))
    return lines[:inner][:_MOST] + [line for line in lines[inner:] if line[3]][:_MOST]


def _waiting() -> Iterator[list[SourceLine]]:
    """The user's lines at which each other task or thread stands."""
    task = _task()
    for other in sys.modules["asyncio"].all_tasks() if task else ():
        lines = []
        awaited = other.get_coro()
        while getattr(awaited, "cr_frame", None):
            lines.append(_line(awaited.cr_frame))
            awaited = awaited.cr_await
        yield [line for line in reversed(lines) if line[3]]
    for thread, top in sys._current_frames().items():
        lines = []
        frame: FrameType | None = top
        while frame and not (task and thread == get_ident()):
            lines.append(_line(frame))
            frame = frame.f_back
        yield [line for line in lines if line[3]]


def _site() -> list[SourceLine]:
    """A framework's worker outlives the call that started it, and then works for whoever is waiting now."""
    lines = _here()
    own, origin = _stack(sys._getframe(1))
    if any(line[3] for line in own) or (origin and origin[0][3]):
        return lines
    started = [line for line in lines if line[3]]
    waiting = []
    for other in filter(None, _waiting()):
        if started and other[0] == started[0]:
            return lines
        waiting.append(other)
    if len(waiting) == 1:
        return [line for line in lines if not line[3]] + waiting[0][:_MOST]
    return lines


def _header(method: str, path: str) -> str:
    if method != "POST" or not any(part in path.lower() for part in _LLM_PATHS):
        return ""
    from urllib.parse import quote

    fields = []
    for file, number, function, is_users in _site():
        real = file[len(_COPY) :] if _COPY and file.startswith(_COPY) else file
        fields.append(f"{'u' if is_users else 'f'},{quote(os.fsencode(real))},{number},{quote(function)}")
    return " ".join(fields)


def after(owner: Any, name: str, then: Callable[..., None]) -> None:
    """`then` gets what the method returned, and its arguments. It can do the program no harm."""
    from functools import wraps

    method = getattr(owner, name)

    @wraps(method)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        returned = method(*arguments, **named)
        try:  # noqa: SIM105 - contextlib is slow to import
            then(returned, *arguments, **named)
        except Exception:
            pass
        return returned

    setattr(owner, name, wrapped)


def _mark_httpcore(_: None, request: Any, *__: Any, **___: Any) -> None:
    is_marked = any(name == HEADER.encode() for name, _ in request.headers)
    if not is_marked and (site := _header(request.method.decode(), request.url.target.decode())):
        request.headers.append((HEADER.encode(), site.encode()))


def _mark_http_client(_: None, connection: Any, method: str, url: str, *__: Any, **___: Any) -> None:
    if site := _header(method, url):
        connection.putheader(HEADER, site)


def _mark_aiohttp(_: None, request: Any, *__: Any, **___: Any) -> None:
    if site := _header(request.method, request.url.path):
        request.headers[HEADER] = site


def _note_task(task: Any, *_: Any, **__: Any) -> None:
    setattr(task, _ORIGIN, _here())


def _note_work(_: None, work: Any, *__: Any, **___: Any) -> None:
    setattr(work, _ORIGIN, _here())


# What to do to each module, once the program has imported it.
PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "httpcore._models": lambda module: after(module.Request, "__init__", _mark_httpcore),
    "httpcore2._models": lambda module: after(module.Request, "__init__", _mark_httpcore),
    "http.client": lambda module: after(module.HTTPConnection, "putrequest", _mark_http_client),
    "aiohttp.client_reqrep": lambda module: after(module.ClientRequest, "__init__", _mark_aiohttp),
    "asyncio.base_events": lambda module: after(module.BaseEventLoop, "create_task", _note_task),
    "concurrent.futures.thread": lambda module: after(module._WorkItem, "__init__", _note_work),
    "threading": lambda module: after(module.Thread, "__init__", _note_work),
}
