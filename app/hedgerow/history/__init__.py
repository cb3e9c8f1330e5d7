"""Past rounds: reading tables of them, and backtesting on them."""
