"""The dashboard's pages, as HTML that its script puts in place."""
