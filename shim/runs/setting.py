"""What a run's calls meet, and the variables that lead them there."""

from shim.config.settings import SIMULATOR, Settings, flagged
from shim.server import environment, services


def settings_for_runs(served: Settings) -> Settings:
    """The guard only observes, so it tries no fallback. The simulator answers unless another was named."""
    # A recording is for replaying, so it must not hold damaged calls.
    settings = served.model_copy(update={"observe": True, "record": None})
    if served.journal == served.record:
        settings = settings.model_copy(update={"journal": None})
    if not (served.upstream or served.replay or flagged(served)):
        settings = settings.model_copy(update={"upstream": SIMULATOR})
    return environment.adopt_base_urls(settings, {})


def variables(url: str, settings: Settings) -> dict[str, str]:
    """The test's environment is not the server's, so nothing is taken from the server's."""
    urls = environment.base_urls(url, settings, {})
    del urls["NO_PROXY"], urls["no_proxy"]  # they would replace the test's own
    if not settings.offline:
        return urls
    # The test may have any of these set to a real provider.
    paths = {name: path for name, (_, path) in environment.VARIABLES.items()}
    paths |= {variable.name: variable.path for variable in services.VARIABLES}
    return {name: url + path for name, path in paths.items()} | urls
