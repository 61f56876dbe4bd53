"""All that `shim stats` found. The tables and the JSON are both made from it."""

from dataclasses import asdict, dataclass

from shim.records.record import stamp
from shim.stats.changes import Change
from shim.stats.money import ConversationCost, Money, Spent, Sum
from shim.stats.spread import Spread
from shim.stats.thresholds import Fitted, Trial, as_yaml
from shim.stats.traffic import TOKENS, Counts, TrafficCounts
from shim.wire import Json

PERCENTILES = (50, 95, 99)
_DIGITS = 4  # of a second
_DOLLAR_DIGITS = 8


@dataclass(frozen=True)
class Statistics:
    traffic: TrafficCounts
    money: Money
    conversations: list[ConversationCost]
    fitted: list[Fitted]
    trial: Trial
    earlier: TrafficCounts | None
    changes: list[Change]

    def to_json(self) -> Json:
        models = []
        for pair, counts in self.traffic.busiest_first():
            models.append(pair._asdict() | _counts(counts) | _spent(self.money.pairs.get(pair, Spent())))
        return {
            **_times(self.traffic),
            "total": _counts(self.traffic.total) | _spent(self.money.total),
            "models": models,
            "conversations": [_conversation(each) for each in self.conversations],
            "priced_from_estimates": self.money.estimated,
            "priced_without_cache": self.money.cache_unknown,
            "thresholds": [asdict(each) for each in self.fitted],
            "yaml": "\n".join([*as_yaml(self.fitted), ""]) if self.fitted else None,
            "would_fail": _trial(self.trial) if self.trial.flags else None,
            "against": _against(self.earlier, self.changes) if self.earlier else None,
        }


def _times(traffic: TrafficCounts) -> Json:
    return {"first": stamp(traffic.first), "last": stamp(traffic.last)}


def _counts(counts: Counts) -> Json:
    return {
        "calls": counts.calls.total(),
        "rejected": counts.rejected,
        "failed": counts.failed,
        "recovered": counts.recovered,
        "silent": counts.silent,
        "got_through": counts.got_through,
        "attempts": counts.attempts.total(),
        "silent_attempts": counts.silent_attempts,
        "calls_by_verdict": dict(counts.calls.most_common()),
        "attempts_by_verdict": dict(counts.attempts.most_common()),
        "warnings": dict(counts.warnings.most_common()),
        "tokens": {name: counts.tokens[name] for name in TOKENS},
        **{name: _spread(spread) for name, spread in counts.spreads.items()},
    }


def _spread(spread: Spread) -> Json | None:
    if not spread.count:
        return None
    percentiles = {f"p{percent}": round(spread.percentile(percent), _DIGITS) for percent in PERCENTILES}
    return {"count": spread.count, "min": spread.least, **percentiles, "max": spread.greatest}


def _spent(spent: Spent) -> Json:
    return {"cost": _sum(spent.in_all), "cost_of_failures": _sum(spent.on_failures)}


def _sum(cost: Sum) -> Json:
    dollars = cost.dollars
    return {
        "usd": dollars and round(dollars, _DOLLAR_DIGITS),
        "priced": cost.priced,
        "unpriced": cost.unpriced,
    }


def _conversation(conversation: ConversationCost) -> Json:
    return {"name": conversation.name, "tokens": conversation.tokens, "cost": _sum(conversation.cost)}


def _trial(trial: Trial) -> Json:
    each = {flag: trial.failed[flag] for flag in trial.flags}
    return {"sound_calls": trial.calls, "any": trial.failed_by_any, "each": each, "examples": trial.examples}


def _against(earlier: TrafficCounts, changes: list[Change]) -> Json:
    rows = []
    for change in changes:
        row = change._asdict()
        rows.append(row.pop("pair")._asdict() | row)
    return {**_times(earlier), "total": _counts(earlier.total), "changes": rows}
