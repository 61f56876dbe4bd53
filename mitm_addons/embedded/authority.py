"""The certificate authority for intercepted hosts. Only programs that are handed its file trust it."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from shim.clients.interception import proxy_variables
from shim.process.folders import private_folder
from shim.server.engine import Engine

_CERTIFICATE = "mitmproxy-ca-cert.pem"


def authority() -> Path:
    """The folder that holds it, made on first use."""
    folder = private_folder("ca") / "authority"
    if not (folder / _CERTIFICATE).exists():
        from shim.mitm_addons.internals import make_authority  # mitmproxy is slow to load

        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, "made")
            make_authority(made)
            with suppress(OSError):  # another shim got there first
                made.rename(folder)
    return folder


def proxied(engine: Engine, environ: Mapping[str, str], all_traffic: bool = False) -> dict[str, str]:
    """What makes a program use the proxy and trust this authority, with the roots that it trusted before."""
    return proxy_variables(engine, environ, bundle, all_traffic)


def bundle(roots: Iterable[str]) -> Path:
    """One file with our certificate and those roots, since a variable can name only one."""
    files = [authority() / _CERTIFICATE, *filter(Path.is_file, map(Path, roots))]
    if len(files) == 1:
        return files[0]
    text = b"\n".join(dict.fromkeys(file.read_bytes() for file in files))
    path = private_folder("ca") / f"bundle-{sha256(text).hexdigest()[:8]}.pem"
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(text)
        Path(file.name).replace(path)
    return path
