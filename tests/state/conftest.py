import pytest

from tests.tools import Redis


@pytest.fixture
async def redis(stack, tmp_path, monkeypatch):
    monkeypatch.setattr("shim.state.redis._BEAT", 0.02)
    server = Redis(tmp_path)
    await server.start()
    stack.push_async_callback(server.stop)
    return server


@pytest.fixture
def replicas(proxy, redis):
    async def start(upstream, **options):
        return [await proxy(upstream, **{"state": redis.url} | options) for _ in range(2)]

    return start
