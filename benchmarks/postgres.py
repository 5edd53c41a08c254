"""A real PostgreSQL on loopback, in a folder of its own, for the benchmarks and the tests."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import pandas as pd
import psycopg

TYPES = {"i": "bigint", "f": "double precision", "M": "date", "b": "boolean"}


def programs() -> Path | None:
    """Debian keeps the server's programs off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).parent if found else None


class Postgres:
    def __enter__(self) -> Self:
        self.folder, self.password = Path(tempfile.mkdtemp()), secrets.token_hex(8)
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        (self.folder / "password").write_text(self.password)
        for path in (self.folder, self.folder / "password") if self.user else ():
            shutil.chown(path, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://warden:{self.password}@127.0.0.1:{self.port}/postgres"
        self._call(
            "initdb", "--no-sync", "-U", "warden", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"
        )
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        self._call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k '' -F")

    def stop(self) -> None:
        self._call("pg_ctl", "stop", "-m", "fast")

    def execute(self, sql: str) -> list[tuple[object, ...]]:
        with psycopg.connect(self.url) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def load(self, table: str, rows: pd.DataFrame) -> None:
        """Add the rows, making the table if it is not there."""
        columns = ", ".join(f"{name} {TYPES.get(it.dtype.kind, 'text')}" for name, it in rows.items())
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
            with connection.cursor().copy(f"COPY {table} ({', '.join(rows)}) FROM STDIN CSV") as copy:
                copy.write(rows.to_csv(index=False, header=False))

    def _call(self, program: str, *words: str) -> None:
        command = [f"{programs()}/{program}", "-D", "data", *words]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)
