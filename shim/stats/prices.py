"""What an attempt cost, in US dollars: by the user's own prices, or by the list that genai-prices ships."""

from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices
from pydantic import AfterValidator, NonNegativeFloat, model_validator

from shim.config.settings import BUILT_IN
from shim.config.values import Model, Sought
from shim.records.record import Record, Tokens, Try

_MILLION = 1_000_000
_THOUSAND = 1000


def _providers() -> list[str]:
    return [provider.id for provider in get_snapshot().providers]


def _provider(name: str) -> str:
    if name.lower() not in _providers():
        raise ValueError(f"expected one of {', '.join(_providers())}")
    return name.lower()


class OwnPrice(Model):
    """Dollars for a million tokens, or the provider whose list applies."""

    upstream: Sought = "*"
    model: Sought = "*"
    provider: Annotated[str, AfterValidator(_provider)] | None = None
    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.provider and self.model_fields_set - {"upstream", "model", "provider"}:
            raise ValueError("give either a provider or prices, not both")
        if not self.provider and (self.input is None or self.output is None):
            raise ValueError("give both input and output, or a provider")
        return self

    def fits(self, upstream: str, model: str) -> bool:
        fits_upstream = fnmatchcase(upstream.lower(), self.upstream.lower())
        return fits_upstream and fnmatchcase(model.lower(), self.model.lower())


class PriceFile(Model):
    version: Literal[1] = 1
    prices: tuple[OwnPrice, ...]


class Rates(NamedTuple):
    """Dollars for a million tokens. A part that has no rate of its own costs what its whole does."""

    input: float | None
    output: float | None
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    reasoning: float | None = None
    request: float = 0.0  # dollars for each

    def cost(self, tokens: Tokens) -> float | None:
        if self.input is None or (self.output is None and tokens.output):
            return None
        output = self.output or 0.0
        cache_write = _either(self.cache_write, self.input)
        # Some hosts leave the cache out of their count of the prompt.
        fresh = _rest(tokens.input, tokens.cache_read + tokens.cache_write)
        total = fresh * self.input
        total += tokens.cache_read * _either(self.cache_read, self.input)
        total += _rest(tokens.cache_write, tokens.cache_write_1h) * cache_write
        total += tokens.cache_write_1h * _either(self.cache_write_1h, cache_write)
        reasoning = min(tokens.reasoning, tokens.output)
        total += (tokens.output - reasoning) * output
        total += reasoning * _either(self.reasoning, output)
        return total / _MILLION + self.request


def _either(rate: float | None, otherwise: float) -> float:
    return otherwise if rate is None else rate


def _rest(whole: int, part: int) -> int:
    return whole - part if part <= whole else whole


def listed_rates(price: ModelPrice, input_tokens: int) -> Rates:
    """The library's own sum takes half a millisecond, which is minutes for a long journal."""
    listed = vars(price)

    def rate(name: str) -> float | None:
        value = listed.get(name)
        if isinstance(value, TieredPrices):
            passed = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = passed[-1] if passed else value.base
        return None if value is None else float(value)

    return Rates(
        rate("input_mtok"),
        rate("output_mtok"),
        rate("cache_read_mtok"),
        rate("cache_write_mtok"),
        rate("cache_write_1h_mtok"),
        rate("output_reasoning_mtok"),
        (rate("requests_kcount") or 0.0) / _THOUSAND,
    )


class Prices:
    def __init__(self, own: tuple[OwnPrice, ...] = ()) -> None:
        self._own = own
        self._find = lru_cache(maxsize=4096)(self._found)

    def cost(self, record: Record, attempt: Try) -> float | None:
        """None if the price is unknown."""
        url = "" if attempt.fallback else record.request.url  # a record has only the first upstream's
        found = self._find(attempt.upstream, attempt.model, url)
        if found is None:
            return None
        if isinstance(found, ModelInfo):
            price = found.get_prices(datetime.fromtimestamp(record.time, UTC))
            found = listed_rates(price, attempt.tokens.input)
        return found.cost(attempt.tokens)

    def _found(self, upstream: str, model: str, url: str) -> Rates | ModelInfo | None:
        for own in self._own:
            if not own.fits(upstream, model):
                continue
            if own.provider:
                return _listed(model, own.provider, None)
            return Rates(own.input, own.output, own.cache_read, own.cache_write, own.cache_write_1h)
        # Never by the model's name alone: a local server or a gateway has other prices for the same name.
        if url:
            return _listed(model, None, url)
        if upstream in _providers():
            return _listed(model, upstream, None)
        return _listed(model, None, BUILT_IN.get(upstream, f"https://{upstream}") + "/")


def _listed(model: str, provider: str | None, url: str | None) -> ModelInfo | None:
    try:
        return get_snapshot().find_provider_model(model, None, provider, url)[1]
    except LookupError:
        return None
