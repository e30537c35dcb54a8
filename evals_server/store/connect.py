"""Opens the database that the environment names, and applies the migrations that it lacks."""

from pathlib import Path

from evals_server import __version__
from evals_server.core import environment
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.store import answers
from evals_server.store.database import Database, Tx
from evals_server.store.sqlite import Sqlite

MIGRATIONS = Path(__file__).with_name("migrations")


async def migrate(database: Database, folder: Path = MIGRATIONS) -> None:
    def apply(tx: Tx) -> None:
        known = {int(path.name.partition("_")[0]): path for path in folder.glob("*.sql")}
        database.exclude_others(tx, "migrations")
        tx.execute("CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY, release TEXT NOT NULL)")
        applied = dict(tx.all("SELECT number, release FROM migrations"))
        if unknown := applied.keys() - known.keys():
            raise FailedPrecondition(
                f"The database was upgraded by a newer release ({applied[max(unknown)]}; this is "
                f"{__version__}). Install that release, or use another EVALS_HOME or EVALS_DATABASE_URL."
            )
        for number in sorted(known.keys() - applied.keys()):
            script = known[number].read_text(encoding="utf-8").replace("SERIAL_KEY", database.serial_key)
            for statement in filter(str.strip, script.split(";\n")):
                if statement.endswith("\nMOVE_ANSWERS"):
                    answers.move_out_of_events(tx)
                else:
                    tx.execute(statement)
            tx.execute("INSERT INTO migrations VALUES (?, ?)", number, __version__)

    await database.write(apply, patience=2)


async def open_database(home: Path) -> Database:
    database = _choose(environment.database_url(), home)
    try:
        await migrate(database)
    except BaseException:
        await database.aclose()
        raise
    return database


def _choose(url: str, home: Path) -> Database:
    if not url:
        return Sqlite(home / "evals.db")
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/"):
        return Sqlite(Path(rest[1:]).resolve())
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        from evals_server.store.postgres import Postgres

        return Postgres(f"postgresql://{rest}")
    raise InvalidInput(
        "EVALS_DATABASE_URL must start with postgresql:// or sqlite:///. "
        "Unset it to use SQLite in EVALS_HOME."
    )
