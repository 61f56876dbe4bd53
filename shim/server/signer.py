"""Signs requests with the proxy's own AWS credentials. botocore is imported only when one needs it."""

import asyncio
import logging
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from shim.guard import sigv4
from shim.guard.headers import end_to_end
from shim.server.asks import Rejected

log = logging.getLogger("shim")

_OLD_SIGNATURE = ("Authorization", "X-Amz-Date", "Date", "X-Amz-Security-Token", "X-Amz-Content-SHA256")
_OTHER_WAYS = "use --intercept in place of the base URL, or a Bedrock API key"


class CannotSign(Rejected):
    def __init__(self, lack: str) -> None:
        why = "the client's AWS signature does not hold at this upstream"
        super().__init__(403, "cannot_sign", f"{why}, and to sign again shim needs {lack}. Or {_OTHER_WAYS}")


class Signer:
    def __init__(self) -> None:
        self._source: Any = None  # botocore's credentials, which renew themselves
        self._lookup: asyncio.Task[Any] | None = None
        self._warned = False

    async def signed(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, scope: sigv4.Scope
    ) -> CIMultiDict[str]:
        """The headers with our signature in place of the client's. Raises CannotSign."""
        credentials = await self._credentials()
        self._warn_of_another_key(sigv4.signature(headers), credentials.access_key)
        headers = end_to_end(headers)
        for name in _OLD_SIGNATURE:
            headers.popall(name, None)
        # In a thread, because it hashes the whole body.
        headers.update(await asyncio.to_thread(_sign, method, url, headers, body, scope, credentials))
        return headers

    async def _credentials(self) -> Any:
        """A look-up can run a program or call a service. Calls share one, so it ties up a single thread."""
        if not self._lookup or self._lookup.done():
            self._lookup = asyncio.create_task(asyncio.to_thread(self._look_up))
        found = await asyncio.shield(self._lookup)
        if isinstance(found, str):
            raise CannotSign(found)
        return found

    def _look_up(self) -> Any:
        """The credentials, or the words for what is lacking."""
        try:
            from botocore.session import Session
        except ModuleNotFoundError:
            return "the aws extra: pip install 'provider-shim[aws]'"
        try:
            self._source = self._source or Session().get_credentials()
            if self._source:
                return self._source.get_frozen_credentials()
        except Exception as error:  # its text can quote a credential program's output
            return f"AWS credentials of its own, and reading them failed ({type(error).__name__})"
        return "AWS credentials of its own, such as $AWS_PROFILE or $AWS_ACCESS_KEY_ID"

    def _warn_of_another_key(self, theirs: sigv4.Signature | None, key_id: str) -> None:
        if theirs and theirs.key_id != key_id and not self._warned:
            self._warned = True
            log.warning(
                "a client signed with another AWS key than shim's, and its calls are made with shim's;"
                " to keep the client's identity, %s",
                _OTHER_WAYS,
            )


def _sign(
    method: str, url: URL, headers: CIMultiDict[str], body: bytes, scope: sigv4.Scope, credentials: Any
) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    # AWS requires only these to be signed, and a proxy further on may change the others.
    names = {name.lower() for name in headers if name.lower().startswith(("x-amz", "content-type"))}
    required = {name: ",".join(headers.getall(name)) for name in names}
    request = AWSRequest(method, str(url.with_user(None)), required, body)
    SigV4Auth(credentials, scope.service, scope.region).add_auth(request)
    return {name: request.headers[name] for name in _OLD_SIGNATURE if name in request.headers}
