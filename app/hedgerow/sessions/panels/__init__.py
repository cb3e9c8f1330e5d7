"""Sessions of many series and horizons, whose rows are known by key.

`docs/reference/architecture.md` explains their storage.
"""
