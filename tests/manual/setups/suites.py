async def prepare(terminal, fixtures):
    point = f'Toxiproxy().update_api_consumer("127.0.0.1", {terminal.swaps["8474"]})'
    code = f'from toxiproxy import Toxiproxy; {point}; exec(open("toxics.py").read())'
    terminal.swaps["python toxics.py"] = f"python -c '{code}'"
