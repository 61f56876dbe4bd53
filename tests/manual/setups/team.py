from tests.tools import Redis


async def prepare(terminal, fixtures):
    redis = Redis(terminal.folder)
    await redis.start("--requirepass", "PASSWORD")
    fixtures.stack.push_async_callback(redis.stop)
    terminal.swaps["redis.internal:6379"] = f"127.0.0.1:{redis.port}"
    terminal.swaps["^redis-cli"] = f"redis-cli -e -p {redis.port} -a PASSWORD"
