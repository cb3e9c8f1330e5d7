"""Which files of a hub's folder are read. The client sends those, and the server reads them."""

import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from hedgerow import limits
from hedgerow.contract.frames import table_file
from hedgerow.errors import InvalidError, TooLargeError

# The groups are the round and the model. A codec, as in `.gz.parquet`, is no part of the model's name.
MODEL_FILE = re.compile(
    r"(\d{4}-\d\d-\d\d)-([^/\\\s]+?)(?:\.(?:snappy|gzip|gz|brotli|zstd|lz4|lzo|bz2))?\.(?:csv|parquet|arrow)\b"
)
CONFIG = "hub-config/tasks.json"


def files_in(folder: Path, round_id: str | None) -> list[str]:
    """`folder` is a hub, its `model-output`, one model's folder, or a partitioned table. Names are relative to it."""
    is_hub = (folder / "model-output").is_dir()
    patterns = ("model-output/*/*", CONFIG) if is_hub else ("*", "*/*", "*=*/*=*/**/*")
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return files_among((path.relative_to(folder).as_posix() for path in paths), round_id)


def files_among(paths: Iterable[str], round_id: str | None) -> list[str]:
    """Those named like `ROUND-MODEL.csv`, in `model-output` if any are, and the hub's config. Or else, all tables."""
    paths = sorted(paths)
    named = {path: match for path in paths if (match := MODEL_FILE.fullmatch(PurePosixPath(path).name))}
    outputs = [path for path in named if "model-output" in PurePosixPath(path).parts] or list(named)
    tables = [path for path in paths if re.fullmatch(r"[^._].*\.(csv|parquet)", PurePosixPath(path).name)]
    chosen = [path for path in outputs if round_id in (None, named[path][1])] if named else tables
    if not chosen:
        raise InvalidError(
            f"The folder holds no model output, named like {round_id or '2027-01-02'!s:.40}-team-model.csv. "
            "Give a hub's `model-output` folder, or one table."
        )
    if len(chosen) > limits.HUB_FILES:
        raise TooLargeError(f"The folder has {len(chosen):,} files; the limit is {limits.HUB_FILES:,}. Set `round`.")
    return chosen + [path for path in paths if path.endswith(CONFIG)][:1]


def table_or_hub(table: Any, folder: Path, round_id: str | None) -> Path:
    """The file to read or send for a table, or for a hub's folder. Any copy is written in `folder`."""
    is_hub = isinstance(table, str | os.PathLike) and Path(table).is_dir()
    return zip_models(Path(table), folder / "table", round_id) if is_hub else table_file(table, folder)


def zip_models(folder: Path, target: Path, round_id: str | None) -> Path:
    """The folder's tables as one file, which can be a request's body."""
    with zipfile.ZipFile(target, "w") as archive:
        for name in files_in(folder, round_id):
            # An entry without a date of its own makes the same files the same body.
            archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return target
