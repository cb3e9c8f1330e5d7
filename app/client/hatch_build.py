"""Adds the client's share of the source to a wheel or a source archive."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = "__init__.py", "py.typed", "errors.py", "hosts.py", "limits.py", "client", "contract"


class ClientSource(BuildHookInterface):
    def initialize(self, version, build_data):
        # The source lies beside this folder in a checkout, and inside it in a source archive.
        inside = Path(self.root, "hedgerow")
        source = inside if inside.is_dir() else inside.parent.with_name("hedgerow")
        build_data["force_include"] |= {str(source / part): f"hedgerow/{part}" for part in PARTS}
