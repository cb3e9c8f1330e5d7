"""A broker's account in units and cash, and random markets to run it on. It shares no code with the books."""

from dataclasses import dataclass, field

import numpy as np

ASSETS = ["ASH", "ELM", "FIR", "OAK"]
STRATEGIES = ["carry", "trend", "value"]


def random_prices(days, seed):
    """Closes by asset for each day. Three assets have gaps, which are short or last for over a week."""
    rng = np.random.default_rng(seed)
    closes = 100 * np.exp(rng.normal(0, 0.03, (days + 1, len(ASSETS))).cumsum(axis=0))
    for asset in range(len(ASSETS) - 1):
        for length in rng.choice([1, 2, 3, 8], days // 20 + 1):
            start = rng.integers(1, days)
            closes[start : start + length, asset] = np.nan
    return [{asset: close for asset, close in zip(ASSETS, row, strict=True) if close > 0} for row in closes.tolist()]


def random_books(rng):
    return {
        name: {asset: round(rng.normal(0, 0.4), 3) for asset in ASSETS if rng.random() < 0.8} for name in STRATEGIES
    }


@dataclass
class Broker:
    prices: dict
    """The last that each asset had."""
    delist_after: int
    first_is_free: bool
    cash: float = 1.0
    units: dict = field(default_factory=lambda: dict.fromkeys(ASSETS, 0.0))
    gaps: dict = field(default_factory=lambda: dict.fromkeys(ASSETS, 0))
    ledger: list = field(default_factory=list)

    @property
    def wealth(self):
        return self.cash + sum(units * self.prices[asset] for asset, units in self.units.items())

    @property
    def shares(self):
        return {asset: units * self.prices[asset] / self.wealth for asset, units in self.units.items()}

    @property
    def halted(self):
        return [asset for asset, gap in self.gaps.items() if gap]

    @property
    def delisted(self):
        return [asset for asset, gap in self.gaps.items() if gap >= self.delist_after]

    def buy(self, shares):
        """Gives the value that changed hands."""
        wealth, traded = self.wealth, 0.0
        for asset, share in shares.items():
            bought = share * wealth / self.prices[asset] - self.units[asset]
            self.units[asset] += bought
            self.cash -= bought * self.prices[asset]
            traded += abs(bought) * self.prices[asset]
        return traded

    def feasible(self, wanted, is_invested):
        """The orders that come nearest to the wanted shares. A portfolio spends all that halted holdings leave."""
        orders = {asset: wanted.get(asset, 0.0) for asset in ASSETS if asset not in self.halted}
        if is_invested:
            free = 1 - sum(self.shares[asset] for asset in self.halted if asset not in self.delisted)
            total = sum(orders.values())
            orders = {asset: free * (share / total if total else 1 / len(orders)) for asset, share in orders.items()}
        return orders | dict.fromkeys(self.delisted, 0.0)

    def run(self, orders, fee, closes):
        """Trades, pays the fee out of the whole account as a fund does, and waits for the next closes."""
        wealth, traded = self.wealth, self.buy(orders)
        if self.first_is_free and not self.ledger:
            traded = 0.0
        left = 1 - fee * traded / wealth
        self.cash, self.units = left * self.cash, {asset: left * units for asset, units in self.units.items()}
        self.prices = self.prices | closes
        self.gaps = {asset: 0 if asset in closes else gap + 1 for asset, gap in self.gaps.items()}
        self.ledger.append({"wealth": self.wealth, "fees": fee * traded, "turnover": traded / wealth})

    def relatives(self, closes):
        """What a daily job sends: an asset that has only just stopped trading stands at 1."""
        moves = {asset: close / self.prices[asset] for asset, close in closes.items()}
        return {asset: 1.0 for asset in ASSETS if asset not in self.halted} | moves
