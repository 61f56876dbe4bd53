"""Under `shim run`, a call goes where the command's `.env` file or profile would have sent it."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict

from shim.cli.destinations import destinations, routes_taken
from shim.clients.base_urls import adopt_base_urls, base_urls, by_detours, detours_for
from shim.config.flags import load_settings
from shim.guard.addressing import joined
from shim.guard.detours import Detours
from shim.guard.routes import Routes

PROXY = "http://127.0.0.1:1"
MINE, OPENAI = "https://mine.invalid/api", "https://api.openai.com/v1"
REAL, LOGIN = "sk-proj-made-up", "sk-ant-oat01-made-up"
DOTENV = f"OPENAI_BASE_URL={MINE}\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes files, and gives what `shim run` makes of them. It opens no socket."""
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "app/anthropic"))

    def start(files, command=("python", "app.py"), **flags):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        settings = adopt_base_urls(load_settings(flags), os.environ)
        detours = Detours(detours_for(command, settings, os.environ))
        stack.callback(detours.close)
        routes = Routes(settings, detours=detours)
        variables = by_detours(PROXY, detours.all, base_urls(PROXY, settings, os.environ))

        def goes_to(variable="OPENAI_BASE_URL", key="opaque"):
            headers = CIMultiDict(Authorization=f"Bearer {key}")
            target, rest = routes.find(variables[variable].removeprefix(PROXY) + "/x", headers)
            target = routes.screened(target, rest, headers)
            if target.refusal:
                return "refused"
            url = str(joined(target.url, rest)).removesuffix("/x")
            return f"{url}, keyless" if target.withheld else url

        said = destinations(PROXY, settings, routes)
        return SimpleNamespace(goes_to=goes_to, said=said, variables=variables, routes=routes)

    with ExitStack() as stack:
        yield start


def read(*names):
    for name in names:
        Path(name).read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffOPENAI_BASE_URL={MINE}",
        f"OPENAI_BASE_URL={MINE}\r\n".encode("utf-16"),
        f"# café\rOPENAI_BASE_URL={MINE}\r".encode("cp1252"),
        f"A=1\r\nOPENAI_BASE_URL={MINE}/\r\n",
        f'export OPENAI_BASE_URL = "{MINE}"  # ours\n',
        f"OPENAI_BASE_URL=http://old.invalid\nno such line\nOPENAI_BASE_URL='{MINE}'\n",
        "MY_HOST=mine.invalid\nOPENAI_BASE_URL=https://${MY_HOST}/${UNSET_PART:-api}\n",
        f"OPENAI_BASE_URL=`{MINE}`\n",
        f"A=1\n\nOPENAI_BASE_URL: {MINE}\n",
    ],
)
def test_a_file_is_read_as_its_loaders_read_it(run, text):
    shim = run({".env": text})
    assert shim.said == [f"openai calls go to {MINE}, if the command reads .env"]
    read(".env")
    assert shim.goes_to() == shim.goes_to("OPENAI_API_BASE") == shim.goes_to(key=REAL) == MINE
    assert routes_taken(shim.routes) == []


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("../.env", ["python", "app.py"]),
        ("../tools/.env", ["python", "../tools/job.py"]),
        ("../tools/.env", ["sh", "-c", "python ../tools/job.py > out"]),
        (".env.production", ["npm", "start"]),
        ("config/prod.env", ["make", "x" * 5000]),
        ("../tools/secrets", ["node", "--env-file=../tools/secrets", "app.js"]),
    ],
)
def test_a_file_counts_once_it_has_been_opened(run, name, command):
    shim = run({name: DOTENV, "../tools/job.py": ""}, command)
    assert shim.goes_to() == OPENAI
    read(name)
    assert shim.goes_to() == MINE
    assert MINE in str(shim.said + routes_taken(shim.routes))


@pytest.mark.parametrize(
    ("variable", "value", "url"),
    [
        ("OPENAI_BASE_URL", "http://mine.invalid", "http://mine.invalid"),
        ("OPENAI_API_BASE", MINE, MINE),
        ("ANTHROPIC_BASE_URL", MINE, MINE),
        ("GOOGLE_GEMINI_BASE_URL", MINE, MINE),
        ("OLLAMA_HOST", "box", "http://box:11434"),
        ("OLLAMA_API_BASE", MINE, MINE),
    ],
)
def test_each_variable_that_shim_sets(run, variable, value, url):
    shim = run({".env": f"{variable}={value}"})
    read(".env")
    assert shim.goes_to(variable) == url


def test_a_run_with_no_call_points_at_the_file(run):
    assert routes_taken(run({".env": DOTENV}).routes) == [
        "warning: if .env is loaded with override, its calls go around shim;"
        " add --intercept-host mine.invalid"
    ]


def test_the_environment_wins(run, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://shell.invalid/v1")
    shim = run({".env": DOTENV})
    read(".env")
    assert shim.goes_to() == shim.goes_to("OPENAI_API_BASE") == "https://shell.invalid/v1"


def test_litellm_keeps_the_old_name_and_openais_sdk_ignores_it(run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", MINE)
    shim = run({})
    assert (shim.goes_to(), shim.goes_to(key=REAL)) == (MINE, OPENAI)


def test_an_agent_that_looks_at_the_file_keeps_its_provider(run):
    shim = run({".env": f"{DOTENV}ANTHROPIC_BASE_URL={MINE}"})
    assert shim.goes_to(key=REAL) == OPENAI
    read(".env")
    assert shim.goes_to(key=REAL) == OPENAI
    assert shim.goes_to("ANTHROPIC_BASE_URL", LOGIN) == "https://api.anthropic.com"


def test_each_program_of_a_command_has_its_own_file(run):
    files = {f"{name}/.env": f"OPENAI_BASE_URL=http://{name}.invalid\nOPENAI_API_KEY={name}" for name in "ab"}
    files["c/.env"] = f"OPENAI_API_KEY={REAL}"
    shim = run(files)
    read(*files)
    assert [shim.goes_to(key=key) for key in ("b", "a", REAL)] == [
        "http://b.invalid",
        "http://a.invalid",
        OPENAI,
    ]


def test_the_local_file_wins(run):
    shim = run({".env": "OPENAI_BASE_URL=http://shared.invalid", ".env.local": DOTENV})
    read(".env", ".env.local")
    assert shim.goes_to() == MINE


def test_a_flag_overrides_the_file_and_says_so(run):
    shim = run({".env": DOTENV}, upstream=["https://u.invalid"])
    read(".env")
    assert shim.goes_to(key=REAL) == "https://u.invalid/v1, keyless"
    assert shim.said[-1].startswith(f"warning: $OPENAI_BASE_URL in .env ({MINE}) is overridden")
    same = run({}, upstream=[MINE])
    read(".env")
    assert same.goes_to(key=REAL) == MINE


@pytest.mark.parametrize("value", ["encrypted:BDqDBibm4", "https://$HOST/v1", "http://[", "http://h:port"])
def test_a_url_that_only_the_client_can_read_is_left_to_it(run, value):
    deep = run({"deep/.env": f"OPENAI_BASE_URL={value}"})
    read("deep/.env")
    assert deep.goes_to() == "refused"
    shim = run({".env": f"OPENAI_BASE_URL={value}"})
    assert not shim.variables.keys() & {"OPENAI_BASE_URL", "OPENAI_API_BASE"}
    assert len(shim.said) == 1 and "not guarded" in shim.said[0]


def test_a_pipe_keeps_its_text_for_the_command(run):
    os.mkfifo(".env")
    assert run({}).said == []


def test_each_profile_keeps_its_gateway(run):
    files = {"anthropic/active_config": "work\n", "anthropic/configs/broken.json": "[]"}
    for name, config in {"work": {"base_url": MINE}, "home": {}}.items():
        files[f"anthropic/configs/{name}.json"] = json.dumps(config)
        files[f"anthropic/credentials/{name}.json"] = json.dumps({"access_token": LOGIN + name})
    shim = run(files)
    assert shim.said == [f"anthropic calls go to {MINE}, if the command reads anthropic/configs/work.json"]
    assert shim.goes_to("ANTHROPIC_BASE_URL", LOGIN) == "https://api.anthropic.com"
    read(*files)
    assert shim.goes_to("ANTHROPIC_BASE_URL", LOGIN + "work") == MINE
    assert shim.goes_to("ANTHROPIC_BASE_URL", LOGIN + "home") == "https://api.anthropic.com"


SDKS = """
import os, anthropic, dotenv, openai
dotenv.load_dotenv()
ask = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
clients = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)
assert all("/own-" in str(client.base_url) for client in clients)
clients[0].chat.completions.create(**ask)
clients[1].messages.create(max_tokens=99, **ask)
"""


@pytest.mark.slow
async def test_the_real_sdks_keep_their_hosts_and_keys(fake, cli, tmp_path):
    mine, nowhere = await fake(), await fake()
    files = {
        "src/app.py": SDKS,
        ".env": f"OPENAI_BASE_URL={mine.url}/api/v4\nOPENAI_API_KEY=my-own-key",
        "configs/default.json": json.dumps(
            {"base_url": f"{mine.url}/gw", "authentication": {"type": "user_oauth"}}
        ),
        "credentials/default.json": json.dumps({"type": "oauth_token", "access_token": LOGIN}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, mode=0o700)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o600)
    environment = os.environ | {"ANTHROPIC_CONFIG_DIR": str(tmp_path), "HTTPS_PROXY": nowhere.url}
    status, _, err = await cli("run", "--", sys.executable, "src/app.py", env=environment, cwd=tmp_path)
    assert status == 0 and "2 calls" in err, err
    assert [(seen.path, seen.headers["Authorization"]) for seen in mine.seen] == [
        ("/api/v4/chat/completions", "Bearer my-own-key"),
        ("/gw/v1/messages", f"Bearer {LOGIN}"),
    ]


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_ENDPOINT", "GOOGLE_VERTEX_BASE_URL"])
def test_an_offline_run_calls_no_endpoint_that_only_a_file_names(run, variable):
    assert variable not in run({}, upstream="simulator").variables
    assert run({".env": f"{variable}={MINE}\n"}, upstream="simulator").variables[variable] == PROXY


@pytest.mark.parametrize("folder", [".qwen", "../home/.gemini", "../home/.config/fabric"])
def test_a_file_among_a_programs_settings_is_followed_once_it_is_read(run, tmp_path, monkeypatch, folder):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    started = run({f"{folder}/.env": DOTENV})
    assert started.goes_to() == OPENAI
    read(f"{folder}/.env")
    assert started.goes_to() == MINE
