import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

KERNEL = """
import numpy as np

def blur(B, A):
    B[1:-1] = A[:-2] + A[1:-1] + A[2:]

def inputs(N=16):
    if N == 13:
        raise ValueError("an unlucky size")
    return np.zeros((N, N)), np.random.rand(N, N)
"""


@pytest.fixture
def job_file(tmp_path):
    """Writes a job file beside a kernel in `mes noyaux/flou é.py`."""
    (tmp_path / "mes noyaux").mkdir()
    (tmp_path / "mes noyaux" / "flou é.py").write_text(KERNEL)

    def write(text, encoding="utf-8"):
        path = tmp_path / "jobs.toml"
        path.write_bytes(text.replace("BLUR", 'kernel = "mes noyaux/flou é.py"').encode(encoding))
        return path

    return write


class Postgres:
    """A server of the tests' own, on loopback. PostgreSQL refuses to run as root."""

    def __init__(self, programs, folder):
        self.programs, self.folder = programs, Path(folder)
        self.user = "postgres" if os.getuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        (self.folder / "password").write_text("s3cret")
        self.run(
            "initdb", "-U", "tuner", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"
        )
        self.url = f"postgresql://tuner:s3cret@127.0.0.1:{self.port}/postgres"
        self.start()

    def run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        self.run(
            "pg_ctl", "start", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        )

    def stop(self):
        self.run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres():
    found = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *filter(None, [shutil.which("initdb")]),
    ]
    if not found and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[0]).parent, folder)
        yield server
        server.stop()
