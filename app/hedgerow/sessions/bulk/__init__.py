"""Many rounds at once: uploads, backfills, exports and imports."""
