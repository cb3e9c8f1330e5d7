"""Play and measure a panel whose tables have been read."""
