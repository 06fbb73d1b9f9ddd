"""The real logs, and a diagnosis of any text with the signatures compiled only once."""

import csv
import gzip
import json

from harness.diagnose.diagnosis import diagnose_logs
from harness.diagnose.rules import compile_rules
from harness.diagnose.signature import (
    load_signatures,
)
from support import LOGS

SIGNATURES = load_signatures()
with (LOGS / "expected.tsv").open() as table:
    EXPECTED = {row["log"]: row["category"] for row in csv.DictReader(table, delimiter="\t")}
CASES = [json.loads(line) for line in (LOGS / "cases.jsonl").read_text().splitlines()]

OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 6.38 GiB. GPU 3 has a total "
    "capacity of 178.35 GiB of which 3.30 GiB is free. Including non-PyTorch memory, this process "
    "has 175.00 GiB memory in use."
)


def rules():
    return compile_rules(SIGNATURES)


def real(name):
    return gzip.decompress((LOGS / f"{name}.gz").read_bytes()).decode()


def diagnose(*logs, chunk=1 << 20):
    return read(*logs, chunk=chunk).diagnosis


def read(*logs, chunk=1 << 20):
    def chunks(text):
        data = text.encode()
        return (data[at : at + chunk] for at in range(0, len(data), chunk))

    named = [(f"log{n}", chunks(text)) for n, text in enumerate(logs)]
    return diagnose_logs(named, SIGNATURES)


def verdict(text, **options):
    found = diagnose(text, **options)
    return found.category, found.rank, found.fingerprint, found.facts
