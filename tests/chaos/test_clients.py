import json
import tomllib
from pathlib import Path

import pytest

from shim.clients.known import set_up

URL = "http://127.0.0.1:9/openai/v1"
KEYED = {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": "made-up", "GEMINI_API_KEY": "made-up"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_codex_gets_a_copy_of_its_settings_that_points_at_the_proxy(home):
    own = 'model_provider = "mine"\nsandbox_mode = "read-only"\nmodel = "$5"\n[features]\nmemories = true\n'
    (home / ".codex/rules").mkdir(parents=True)
    (home / ".codex/rules/default.rules").write_text("no rm")
    (home / ".codex/auth.json").write_text("{}")
    (home / ".codex/config.toml").write_text(own)
    with set_up(KEYED, home) as variables:
        folder = Path(variables["CODEX_HOME"])
        config = tomllib.loads((folder / "config.toml").read_text())
        assert sorted(path.name for path in folder.rglob("*")) == ["config.toml", "default.rules", "rules"]
    assert config["model_providers"][config["model_provider"]]["base_url"] == URL
    assert (config["sandbox_mode"], config["model"]) == ("read-only", "$5")
    assert config["features"] == {"memories": True, "plugins": False}
    assert (home / ".codex/config.toml").read_text() == own
    assert not folder.exists()


@pytest.mark.parametrize(
    ("own", "kept"),
    [('\ufeff{"a": "http://b", // why\n"security": /* no */ 1}', "http://b"), ("{", None), ("3", None)],
)
def test_gemini_cli_logs_in_with_the_key_whatever_its_settings_hold(home, own, kept):
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(own)
    with set_up(KEYED, home) as variables:
        settings = json.loads(Path(variables["GEMINI_CLI_HOME"], ".gemini/settings.json").read_text())
    assert settings["security"] == {"auth": {"selectedType": "gemini-api-key"}}
    assert settings.get("a") == kept


def test_a_client_with_no_key_keeps_its_own_login(home):
    with set_up({"OPENAI_BASE_URL": URL}, home) as variables:
        assert not variables.keys() & {"CODEX_HOME", "GEMINI_CLI_HOME"}


def test_the_users_variables_win_but_no_cache_is_shared(home):
    own = {"DSPY_CACHEDIR": "mine", "AIDER_CHECK_UPDATE": "true"}
    with set_up(own, home) as first, set_up(own, home) as second:
        assert len({"mine", first["DSPY_CACHEDIR"], second["DSPY_CACHEDIR"]}) == 3
        assert first["AIDER_CHECK_UPDATE"] == "true"
