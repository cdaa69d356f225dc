"""A full-text index of a folder's passages, in SQLite FTS5."""

import logging
import re
import sqlite3
import unicodedata
import weakref
from collections import Counter
from itertools import pairwise
from pathlib import Path

from supervisor_graphs.tools.folder import list_files, read_file
from supervisor_graphs.tools.formats import UnreadableError
from supervisor_graphs.tools.hits import MAX_HITS, Hit, page_number, passages_of

logger = logging.getLogger("supervisor_graphs")

APPLICATION_ID = int.from_bytes(b"SGx1")
SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE IF NOT EXISTS folder (id INTEGER PRIMARY KEY, uri TEXT);
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, version TEXT, problem TEXT);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, name TEXT, page INTEGER, text TEXT);
CREATE INDEX IF NOT EXISTS passages_by_name ON passages (name);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (name, text, tokenize = 'porter unicode61 remove_diacritics 2');
COMMIT;
"""
SEARCH = """
SELECT name, page, text
FROM (SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ? ORDER BY score LIMIT 30)
JOIN passages USING (id) ORDER BY score
"""
HITS_PER_FILE = 3
# Thai, Japanese and Chinese put no spaces between words, so each character is indexed as one.
UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


class Index:
    """For one thread at a time. Several processes may share its file."""

    def __init__(self, root: Path, file: Path | None) -> None:
        self.root = root
        self.names: list[str] = []
        self.skipped: dict[str, str] = {}
        self._db = sqlite3.connect(file or ":memory:", timeout=60, isolation_level="IMMEDIATE", check_same_thread=False)
        weakref.finalize(self, self._db.close).atexit = False  # at exit, a daemon thread may still be searching
        foreign = "SELECT 1 FROM sqlite_master, pragma_application_id WHERE application_id != ?"
        if self._db.execute(foreign, [APPLICATION_ID]).fetchone():
            raise sqlite3.DatabaseError("it is some other database")
        self._db.executescript(SCHEMA)
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO folder VALUES (1, ?)", [root.as_uri()])
        if self._db.execute("SELECT uri FROM folder").fetchone() != (root.as_uri(),):
            raise sqlite3.DatabaseError("it is the index of another folder")

    def refresh(self) -> None:
        """Read the files that are new or changed, and forget those that are gone."""
        listing = list_files(self.root)
        known = dict(self._db.execute("SELECT name, version FROM files"))
        with self._db:
            for name in known.keys() - listing.versions.keys():
                self._forget(name)
        changed = sorted(name for name, version in listing.versions.items() if known.get(name) != version)
        if changed:
            logger.info("Indexing %d of %d files in %s", len(changed), len(listing.versions), self.root)
        for name in changed:
            self._add(name, listing.versions[name])
        self.skipped = listing.skipped | dict(
            self._db.execute("SELECT name, problem FROM files WHERE problem NOT NULL")
        )
        self.names = [name for name in listing.versions if name not in self.skipped]

    def search(self, query: str) -> list[Hit]:
        words = re.findall(r"[^\W_]+", _searchable(query))
        # Any word is a match. Neighbouring pairs lift the passages that hold the query's own phrases.
        terms = dict.fromkeys([*words, *map(" ".join, pairwise(words))])
        hits: list[Hit] = []
        overflow: list[Hit] = []  # so that one long file does not crowd out the others
        seen: Counter[str] = Counter()
        for name, page, text in self._db.execute(SEARCH, [" OR ".join(f'"{term}"' for term in terms) or '""']):
            seen[name] += 1
            (hits if seen[name] <= HITS_PER_FILE else overflow).append(Hit(name, text, f"(from page {page})"))
        return (hits + overflow)[:MAX_HITS]

    def passages(self, name: str) -> list[str]:
        return [text for (text,) in self._db.execute("SELECT text FROM passages WHERE name = ? ORDER BY id", [name])]

    def _add(self, name: str, version: str) -> None:
        passages, problem = [], None
        try:
            passages = list(passages_of(read_file(self.root / name)))
        except UnreadableError as error:
            problem = str(error)
        except OSError as error:
            problem, version = str(error.strerror), "unread"  # a lock or a fault may pass, so it is tried again
        with self._db:  # a transaction for each file, so that an interrupted run keeps its work
            self._forget(name)
            self._db.execute("INSERT INTO files VALUES (?, ?, ?)", [name, version, problem])
            for number, text in enumerate(passages):
                row = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?)", [name, page_number(number), text])
                self._db.execute(
                    "INSERT INTO words (rowid, name, text) VALUES (?, ?, ?)",
                    [row.lastrowid, _searchable(name), _searchable(text)],
                )

    def _forget(self, name: str) -> None:
        self._db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE name = ?)", [name])
        self._db.execute("DELETE FROM passages WHERE name = ?", [name])
        self._db.execute("DELETE FROM files WHERE name = ?", [name])


def _searchable(text: str) -> str:
    """NFKC undoes the ligatures of PDFs and the decomposed accents of macOS."""
    return UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
