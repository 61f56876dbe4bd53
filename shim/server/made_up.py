"""Made-up cloud credentials, so that a client which no provider will hear looks for no real ones."""

from collections.abc import Mapping
from pathlib import Path

KEY = "shim-offline-key"
_NO_GOOGLE_METADATA = {"NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}  # for Python, and Node


def for_aws(environ: Mapping[str, str]) -> dict[str, str]:
    """Keys that are in the environment stay: nothing is looked up for them, and S3 may need them."""
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    variables = {name: environ.get(name) or region for name in ("AWS_REGION", "AWS_DEFAULT_REGION")}
    if not environ.get("AWS_ACCESS_KEY_ID"):
        variables |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY}
    return variables | {"AWS_EC2_METADATA_DISABLED": "true"}


def for_google(environ: Mapping[str, str]) -> dict[str, str]:
    """The file's token does not expire, so Python's clients have nothing to refresh."""
    project = environ.get("GOOGLE_CLOUD_PROJECT") or "shim-offline"
    usual = {
        "GOOGLE_APPLICATION_CREDENTIALS": str(Path(__file__).with_name("made_up_google.json")),
        "GOOGLE_CLOUD_PROJECT": project,
        "ANTHROPIC_VERTEX_PROJECT_ID": project,
        "CLOUD_ML_REGION": "global",
    }
    variables = {name: environ.get(name) or value for name, value in usual.items()}
    return variables | _NO_GOOGLE_METADATA
