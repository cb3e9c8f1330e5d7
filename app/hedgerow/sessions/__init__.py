"""The use cases: open, settle, correct, report, upload, export."""
