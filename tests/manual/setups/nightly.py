from tests.bench.targets import free_port


async def prepare(terminal, fixtures):
    terminal.swaps["8799"] = str(free_port())
