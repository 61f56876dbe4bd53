"""Which hosts are providers."""

import re
from collections.abc import Iterable
from contextlib import suppress

from yarl import URL

from shim.config.settings import Settings
from shim.errors import UsageError

WELL_KNOWN = """api.openai.com *.openai.azure.com *.services.ai.azure.com *.cognitiveservices.azure.com
    api.anthropic.com generativelanguage.googleapis.com *aiplatform.googleapis.com openrouter.ai api.z.ai
    open.bigmodel.cn api.groq.com api.mistral.ai api.deepseek.com api.x.ai api.together.xyz api.together.ai
    api.fireworks.ai api.cerebras.ai api.perplexity.ai api.moonshot.ai api.minimax.io api.deepinfra.com
    router.huggingface.co dashscope*.aliyuncs.com integrate.api.nvidia.com ai-gateway.vercel.sh
    *.api.openai.com chatgpt.com aiplatform.*.rep.googleapis.com cloudcode-pa.googleapis.com ollama.com
    bedrock-runtime.*.amazonaws.com bedrock-runtime-fips.*.amazonaws.com bedrock-runtime.*.api.aws
    bedrock-runtime-fips.*.api.aws bedrock-mantle.*.api.aws api.cohere.com api.cohere.ai""".split()


class Hosts:
    """The well-known providers and the user's own. A name may have a port, and `*` for any text."""

    def __init__(self, settings: Settings) -> None:
        self.own = list(map(_host_and_port, settings.intercept_host))
        self.names = WELL_KNOWN + [host for host, _ in self.own]
        self.pattern = _pattern([*((host, None) for host in WELL_KNOWN), *self.own])
        self._match = re.compile(self.pattern, re.IGNORECASE).match

    def includes(self, host: str, port: int) -> bool:
        return bool(self._match(f"{host}:{port}"))


def _host_and_port(given: str) -> tuple[str, int | None]:
    text = given.strip()
    if "://" not in text:
        text = f"http://{text}"
    with suppress(ValueError):
        url = URL(text)
        if url.raw_host:
            return url.raw_host, url.explicit_port
    raise UsageError(f"--intercept-host {given}: expected a host, such as llm.example.com or localhost:11434")


def _pattern(hosts: Iterable[tuple[str, int | None]]) -> str:
    each = [re.escape(host).replace(r"\*", ".*") + rf"\.?:{port or '[0-9]+'}" for host, port in hosts]
    return f"^({'|'.join(each)})$"
