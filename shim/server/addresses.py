"""Writes network addresses."""


def host_and_port(host: str, port: int | None) -> str:
    if ":" in host:
        return f"[{host}]:{port}"
    return f"{host}:{port}"
