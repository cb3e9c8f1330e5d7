"""Figures of a session or a backtest, and the pages that show them."""
