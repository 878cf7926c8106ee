import contextlib
import sqlite3

import pytest

from drmon_bus.database import Database
from drmon_bus.errors import FatalError


def opened(path, application_id=1, version=2, **migrations):
    schema = "CREATE TABLE notes (body TEXT)"
    database = Database(
        path, application_id=application_id, version=version, schema=schema, **migrations
    )
    return contextlib.closing(database)


@pytest.fixture
def path(tmp_path):
    """A closed database with one row."""
    path = tmp_path / "new/folder/store.sqlite"
    with opened(path) as database, database.transaction() as db:
        db.execute("INSERT INTO notes VALUES ('kept')")
    return path


def rows(database):
    return database.connection.execute("SELECT body FROM notes").fetchall()


def test_commits_are_durable_and_private(path):
    with opened(path) as database:
        assert rows(database) == [("kept",)]
        assert database.connection.execute("PRAGMA synchronous").fetchone() == (2,)
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}


def test_a_second_writer_is_refused_until_the_first_closes(path):
    with opened(path), pytest.raises(FatalError, match="another drmon is using"):
        opened(path)
    with opened(path) as database:
        assert rows(database) == [("kept",)]


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ({"version": 1}, "has format 2 and this drmon reads format 1"),
        ({"application_id": 2}, "some other kind of database"),
    ],
)
def test_another_format_is_refused_and_left_untouched(path, other, complaint):
    before = path.read_bytes()
    with pytest.raises(FatalError, match=complaint):
        opened(path, **other)
    assert path.read_bytes() == before
    with opened(path) as database:
        assert rows(database) == [("kept",)]


def test_an_earlier_format_is_migrated_whole_or_not_at_all(path):
    steps = {2: "UPDATE notes SET body = body || ' twice'", 3: "ALTER TABLE notes ADD COLUMN day"}
    with pytest.raises(FatalError, match="no such table"):
        opened(path, version=4, migrations=steps | {3: "DROP TABLE missing"})
    with opened(path) as database:
        assert rows(database) == [("kept",)]
    for _ in range(2):
        with opened(path, version=4, migrations=steps) as database:
            found = database.connection.execute("SELECT body, day FROM notes").fetchall()
            assert found == [("kept twice", None)]


def test_a_file_that_is_no_database_is_left_untouched(path):
    path.write_text("someone's notes\n" * 100)
    with pytest.raises(FatalError, match=r"is damaged .*not a database"):
        opened(path)
    assert path.read_text() == "someone's notes\n" * 100


def test_a_state_directory_that_cannot_be_made(path):
    with pytest.raises(FatalError, match=r"cannot use the state directory .*--state-dir"):
        opened(path / "below/store.sqlite")


def test_a_full_database_is_fatal_and_commits_nothing(path):
    def overfill(db: sqlite3.Connection):
        db.execute("INSERT INTO notes VALUES ('lost')")
        db.execute("INSERT INTO notes VALUES (?)", ["x" * 100_000])

    with opened(path) as database:
        database.connection.execute("PRAGMA max_page_count = 4")
        with pytest.raises(FatalError, match=r"cannot write .*full"), database.transaction() as db:
            overfill(db)
        assert rows(database) == [("kept",)]
