"""A network namespace for servers that listen on every interface, as Mooncake does."""

import subprocess
from pathlib import Path

import psutil

from slurm_cluster import SEARCH_PATH
from support import wait_until

UNSHARE = ["unshare", "--net", "--map-root-user", "sh", "-c"]
LISTENING = "0A"


def is_available():
    return not subprocess.run([*UNSHARE, "ip link set lo up"], env={"PATH": SEARCH_PATH}).returncode


class PrivateNetwork:
    def __init__(self):
        argv = [*UNSHARE, "ip link set lo up && exec setpriv --pdeathsig=KILL sleep infinity"]
        self._holder = subprocess.Popen(argv, env={"PATH": SEARCH_PATH})
        pid = self._holder.pid
        wait_until(lambda: psutil.Process(pid).name() == "sleep")
        self.prefix = ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]

    def listening_ports(self):
        tables = Path(f"/proc/{self._holder.pid}/net").glob("tcp*")
        rows = (line.split() for table in tables for line in table.read_text().splitlines())
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTENING}

    def close(self):
        self._holder.kill()
        self._holder.wait()
