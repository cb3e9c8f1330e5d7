"""Brings a database, new or old, to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from hedgerow.errors import StartError
from hedgerow.storage.database import Database

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the migrations in the package; a checkout has them at its top.
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1] / "migrations"


def migrate(database: Database) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    # A server must start on a full disk, so that sessions can be deleted.
    with database.writing(frees_space=True) as store:
        database.lock_schema(store.connection)
        current = MigrationContext.configure(store.connection).get_current_revision()
        if current is not None and current not in known:
            raise StartError(
                f"The database was written by a newer release of Hedgerow (schema {current}; this one knows up "
                f"to {max(known)}). Upgrade Hedgerow, or restore a backup. Nothing was changed."
            )
        config.attributes["connection"] = store.connection
        command.upgrade(config, "head")
    database.disconnect()
