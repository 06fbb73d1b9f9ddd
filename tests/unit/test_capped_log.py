import re
import tempfile
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from harness.runtime.host import capped_log
from harness.runtime.host.log_follower import LogFollower


@given(st.lists(st.tuples(st.integers(1, 150), st.booleans()), min_size=1, max_size=30))
def test_a_follower_gets_each_byte_once_unless_it_was_left_out(writes):
    sizes = {"HEAD_BYTES": 100, "TAIL_BYTES": 200, "MAX_BYTES": 500}
    with tempfile.TemporaryDirectory() as folder, patch.multiple(capped_log, **sizes):
        log, written, followed = Path(folder, "log"), b"", b""
        follower = LogFollower(log)
        for size, looks in [*writes, (1, True)]:
            data = bytes(128 + (len(written) + n) % 127 for n in range(size))
            capped_log.append_to_log(log, data)
            written += data
            while looks and (new := follower.new_bytes()):
                followed += new
        kept = log.read_bytes()

    assert len(kept) <= 500
    if note := re.search(rb"\n\[moe-harness\] (\d+) bytes.*\n", kept):
        assert kept == written[:100] + note[0] + written[100 + int(note[1]) :]
    else:
        assert kept == written
    if all(looks for _, looks in writes) or b"left out" not in followed:
        assert followed == written
    assert followed.endswith(written[-200:])
