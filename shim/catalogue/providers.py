"""Every provider that shim knows by name: its hosts, its keys, and the variables by which clients find it.

To add one, give it a row. With only `hosts`, its traffic is intercepted, and that is all that most need.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

AWS_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
BOTO_URL = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
FOUNDRY_URL = "ANTHROPIC_FOUNDRY_BASE_URL"
FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"  # its client refuses to have both
OLLAMA_PORT = 11434

# How a provider's variables come to point at the proxy.
#   sdk      by the route of the provider's name: always if it has a `url`, and otherwise if the user set them
#   service  by a route for each variable, since two may name different servers
#   cloud    only under chaos, which must reach no provider that was not asked for
Redirection = Literal["sdk", "service", "cloud"]


class Issuer(NamedTuple):
    """How the keys that are plainly one provider's begin.

    A bare `sk-` says nothing: DeepSeek, LiteLLM and many gateways use it too.
    """

    name: str  # for a person
    start: str  # a regular expression
    domains: tuple[str, ...] = ()  # given for the providers that have a built-in route
    is_login: bool = False
    claims: bytes = b""  # a regular expression, where the key is a JWT and only its claims say who made it

    def owns(self, host: str) -> bool:
        return any(f".{host}".endswith(f".{domain}") for domain in self.domains)


@dataclass(frozen=True)
class Variable:
    """One in which a client finds a base URL."""

    name: str
    path: str = ""  # that its client expects in it
    usual: str | None = None  # where its client goes without it, unless the program chooses
    used_if: tuple[str, ...] = ()  # variables that show its client to be in use, though it is unset
    service: str = ""  # the name of its provider, which `variables_of` fills in

    @property
    def route(self) -> str:
        """A service's variable has one of its own."""
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class KnownProvider:
    name: str  # `--upstream NAME=URL` takes its variables over
    hosts: tuple[str, ...] = ()  # that are intercepted; `*` stands for any text
    url: str = ""  # of its built-in route
    # The endings of other providers' hosts whose own paths start with that route's name.
    namesakes: tuple[str, ...] = ()

    redirection: Redirection = "sdk"
    variables: tuple[Variable, ...] = ()
    # Of a service. A plain `--upstream` takes it over only if it matches, as few others speak its protocol.
    looks: str = ""
    usual_hosts: str = ""  # of a cloud: where its clients go without their variable

    issuers: tuple[Issuer, ...] = ()  # the first that fits a key
    keys: tuple[str, ...] = ()  # the variables that get a made-up key; every client reads the first
    other_keys: tuple[str, ...] = ()  # those that may hold a real one
    # The endings of the hosts that take a cloud's credentials. If one is live, none are made up.
    credential_hosts: tuple[str, ...] = ()


_LOCAL_OLLAMA = f"http://127.0.0.1:{OLLAMA_PORT}"

PROVIDERS = (
    KnownProvider(
        name="openai",
        hosts=("api.openai.com", "*.api.openai.com", "chatgpt.com"),
        url="https://api.openai.com",
        namesakes=(".groq.com", ".azure.com", ".amazonaws.com"),
        variables=(Variable("OPENAI_BASE_URL", "/v1"),),
        issuers=(
            Issuer("OpenAI", r"sk-(?:proj|svcacct|admin|None)-|sk-[\w-]{0,200}T3BlbkFJ", ("openai.com",)),
            Issuer(
                "OpenAI",
                "eyJ",
                ("openai.com", "chatgpt.com"),
                is_login=True,
                claims=rb"//(auth|api)\.openai\.com",
            ),
        ),
        keys=("OPENAI_API_KEY",),
    ),
    KnownProvider(
        name="anthropic",
        hosts=("api.anthropic.com",),
        url="https://api.anthropic.com",
        namesakes=(".azure.com", ".deepseek.com", ".moonshot.ai", ".moonshot.cn", ".minimax.io"),
        variables=(Variable("ANTHROPIC_BASE_URL"),),
        issuers=(
            Issuer(
                "Anthropic",
                "sk-ant-(?:oat|ort|sid)",
                ("anthropic.com", "claude.ai", "claude.com"),
                is_login=True,
            ),
            Issuer("Anthropic", "sk-ant-", ("anthropic.com", "claude.com", "claude.googleapis.com")),
        ),
        keys=("ANTHROPIC_API_KEY",),
        other_keys=("ANTHROPIC_AUTH_TOKEN",),
    ),
    KnownProvider(
        name="gemini",
        hosts=("generativelanguage.googleapis.com",),
        url="https://generativelanguage.googleapis.com",
        variables=(Variable("GOOGLE_GEMINI_BASE_URL"),),
        issuers=(Issuer("Google", r"AIza|ya29\.", ("googleapis.com",)),),
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    # OpenAI's older variable, which may name another server. If it is unset, it follows the newer one.
    KnownProvider(name="openai-api-base", variables=(Variable("OPENAI_API_BASE", "/v1"),)),
    KnownProvider(
        name="azure-openai",
        hosts=("*.openai.azure.com", "*.cognitiveservices.azure.com"),
        variables=(Variable("AZURE_OPENAI_ENDPOINT"),),
        other_keys=("AZURE_OPENAI_API_KEY",),
    ),
    KnownProvider(
        name="ollama",
        hosts=("ollama.com",),
        redirection="service",
        variables=(
            Variable("OLLAMA_HOST", usual=_LOCAL_OLLAMA),
            Variable("OLLAMA_API_BASE", usual=_LOCAL_OLLAMA),  # LiteLLM
            Variable("OLLAMA_BASE_URL", "/v1"),  # pydantic-ai; other programs want no /v1 in it
        ),
        looks=rf"https?://(localhost:\d+|127\.0\.0\.1:\d+|\[::1\]:\d+|[^/]+:{OLLAMA_PORT}|ollama\.com)/?",
    ),
    KnownProvider(
        name="bedrock",
        hosts=(
            "bedrock-runtime.*.amazonaws.com",
            "bedrock-runtime-fips.*.amazonaws.com",
            "bedrock-runtime.*.api.aws",
            "bedrock-runtime-fips.*.api.aws",
        ),
        redirection="service",
        variables=(
            Variable(BOTO_URL),
            Variable("ANTHROPIC_BEDROCK_BASE_URL", used_if=("CLAUDE_CODE_USE_BEDROCK", AWS_TOKEN)),
            Variable("AWS_BEDROCK_RUNTIME_ENDPOINT"),  # LiteLLM
        ),
        looks=r"https://([^/]+\.)?bedrock-runtime[.-][^/]+/?",
        issuers=(Issuer("AWS", "ABSK|bedrock-api-key-"),),
        credential_hosts=(".amazonaws.com", ".api.aws"),
    ),
    KnownProvider(
        name="anthropic-vertex",
        redirection="service",
        variables=(
            Variable(
                "ANTHROPIC_VERTEX_BASE_URL",
                "/v1",
                used_if=("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_PROJECT_ID"),
            ),
        ),
        looks=r"https://[^/]*aiplatform\.[^/]+(/v1)?/?",
        credential_hosts=("aiplatform.googleapis.com", ".rep.googleapis.com", "claude.googleapis.com"),
    ),
    KnownProvider(
        name="google-vertex",
        hosts=("*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
        variables=(Variable("GOOGLE_VERTEX_BASE_URL", used_if=("GOOGLE_GENAI_USE_VERTEXAI",)),),
    ),
    KnownProvider(
        name="code-assist",
        hosts=("cloudcode-pa.googleapis.com",),
        redirection="service",
        variables=(Variable("CODE_ASSIST_ENDPOINT", usual="https://cloudcode-pa.googleapis.com"),),
        looks=r"https://cloudcode-pa\.[^/]+/?",
    ),
    KnownProvider(
        name="anthropic-aws",
        redirection="cloud",
        variables=(Variable("ANTHROPIC_AWS_BASE_URL"),),
        usual_hosts="aws-external-anthropic.*.api.aws",
    ),
    KnownProvider(
        name="anthropic-google-cloud",
        redirection="cloud",
        variables=(Variable("ANTHROPIC_GOOGLE_CLOUD_BASE_URL"),),
        usual_hosts="claude.googleapis.com",
    ),
    KnownProvider(
        name="anthropic-foundry",
        hosts=("*.services.ai.azure.com",),
        redirection="cloud",
        variables=(Variable(FOUNDRY_URL),),
        usual_hosts="*.services.ai.azure.com",
    ),
    KnownProvider(
        name="bedrock-mantle",
        hosts=("bedrock-mantle.*.api.aws",),
        redirection="cloud",
        variables=(Variable("ANTHROPIC_BEDROCK_MANTLE_BASE_URL"), Variable("AWS_BEDROCK_BASE_URL", "/v1")),
        usual_hosts="bedrock-mantle.*.api.aws",
    ),
    KnownProvider(name="cerebras", hosts=("api.cerebras.ai",), issuers=(Issuer("Cerebras", "csk-"),)),
    KnownProvider(name="cohere", hosts=("api.cohere.com", "api.cohere.ai")),
    KnownProvider(name="dashscope", hosts=("dashscope*.aliyuncs.com",)),
    KnownProvider(name="deepinfra", hosts=("api.deepinfra.com",)),
    KnownProvider(name="deepseek", hosts=("api.deepseek.com",)),
    KnownProvider(name="fireworks", hosts=("api.fireworks.ai",), issuers=(Issuer("Fireworks", "fw_"),)),
    KnownProvider(name="github", issuers=(Issuer("GitHub", "gh[pousr]_|github_pat_"),)),
    KnownProvider(name="groq", hosts=("api.groq.com",), issuers=(Issuer("Groq", "gsk_"),)),
    KnownProvider(
        name="hugging-face", hosts=("router.huggingface.co",), issuers=(Issuer("Hugging Face", "hf_"),)
    ),
    KnownProvider(name="minimax", hosts=("api.minimax.io",)),
    KnownProvider(name="mistral", hosts=("api.mistral.ai",)),
    KnownProvider(name="moonshot", hosts=("api.moonshot.ai",)),
    KnownProvider(name="nvidia", hosts=("integrate.api.nvidia.com",), issuers=(Issuer("NVIDIA", "nvapi-"),)),
    KnownProvider(name="openrouter", hosts=("openrouter.ai",), issuers=(Issuer("OpenRouter", "sk-or-"),)),
    KnownProvider(name="perplexity", hosts=("api.perplexity.ai",), issuers=(Issuer("Perplexity", "pplx-"),)),
    KnownProvider(
        name="together",
        hosts=("api.together.xyz", "api.together.ai"),
        issuers=(Issuer("Together", "tgp_v1_"),),
    ),
    KnownProvider(name="vercel", hosts=("ai-gateway.vercel.sh",)),
    KnownProvider(name="xai", hosts=("api.x.ai",), issuers=(Issuer("xAI", "xai-"),)),
    KnownProvider(name="z.ai", hosts=("api.z.ai", "open.bigmodel.cn")),
)

NAMED = {provider.name: provider for provider in PROVIDERS}
WELL_KNOWN_HOSTS = [host for provider in PROVIDERS for host in provider.hosts]


def variables_of(*redirections: Redirection) -> list[Variable]:
    """Those of the providers that are redirected in these ways."""
    found = []
    for provider in PROVIDERS:
        if provider.redirection in redirections:
            found += [replace(variable, service=provider.name) for variable in provider.variables]
    return found
