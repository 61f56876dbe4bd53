"""Made-up cloud credentials, so that a client which no provider will hear looks for no real ones."""

from collections.abc import Mapping

KEY = "shim-offline-key"


def for_aws(environ: Mapping[str, str]) -> dict[str, str]:
    """Keys that are in the environment stay: nothing is looked up for them, and S3 may need them."""
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    variables = {name: environ.get(name) or region for name in ("AWS_REGION", "AWS_DEFAULT_REGION")}
    if not environ.get("AWS_ACCESS_KEY_ID"):
        variables |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": KEY}
    return variables | {"AWS_EC2_METADATA_DISABLED": "true"}


def for_google() -> dict[str, str]:
    return {"NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}  # Python's switch, and Node's
