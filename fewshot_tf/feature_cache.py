"""Features on disk, by image content and by everything else that decides them."""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import numpy as np

from .storage import cache_folder

MAX_BYTES = 2 * 2**30
_TABLE = "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, checksum INT, feature BLOB)"
_SIZE = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_DROP_OLDEST = "DELETE FROM features WHERE rowid = (SELECT min(rowid) FROM features)"
log = logging.getLogger(__name__)


class FeatureCache:
    """SQLite keeps it whole across kills and concurrent commands. A broken cache is only slow."""

    def __init__(self, embedding: str) -> None:
        self.embedding = embedding
        self.path = cache_folder() / "features.sqlite"
        self.usable = True

    def get(self, digests: Iterable[str]) -> dict[str, np.ndarray]:
        """The flat features that are stored for these images."""
        found = {}

        def read(database: sqlite3.Connection) -> None:
            for digest in digests:
                for checksum, blob in database.execute(
                    "SELECT checksum, feature FROM features WHERE key = ?",
                    (self.embedding + digest,),
                ):
                    if checksum == zlib.crc32(blob):
                        found[digest] = np.frombuffer(blob, np.float32)

        self._attempt(read)
        return found

    def put(self, features: dict[str, np.ndarray]) -> None:
        """Store these, and drop the oldest entries past `MAX_BYTES`."""

        def write(database: sqlite3.Connection) -> None:
            database.executemany(
                "INSERT OR REPLACE INTO features VALUES (?, ?, ?)",
                [
                    (self.embedding + digest, zlib.crc32(feature.data), feature.tobytes())
                    for digest, feature in features.items()
                ],
            )
            while database.execute(_SIZE).fetchone()[0] > MAX_BYTES:
                if not database.execute(_DROP_OLDEST).rowcount:
                    break

        self._attempt(write)

    def _attempt(self, work: Callable[[sqlite3.Connection], None]) -> None:
        if not self.usable:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.execute("PRAGMA synchronous = OFF")  # checksums cover a power cut
                database.execute(_TABLE)
                work(database)
        except (OSError, sqlite3.Error) as error:
            log.warning("Going on without the feature cache %s: %s", self.path, error)
            self.usable = False
            if type(error) is sqlite3.DatabaseError:  # damaged, so the next command starts anew
                with suppress(OSError):
                    self.path.unlink()
