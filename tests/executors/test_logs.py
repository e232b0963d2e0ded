import os
import random
import re

import pytest

from fairgpu.executors.local.supervision.log_writer import Log
from fairgpu.executors.logs import has_gap, read_log


@pytest.mark.parametrize("seed", range(20))
def test_every_byte_is_read_at_its_own_offset_or_declared_dropped(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    limit, full_disk, real_write = 800, seed % 2, os.write

    def write(fd, data):
        if full_disk and chance.random() < 0.3:
            raise OSError("No space left on device")
        return real_write(fd, data[: chance.randint(1, len(data))])

    log, written, offset = Log(str(tmp_path), limit), b"", 0

    def follow():
        nonlocal offset
        data, end, size = chunk = read_log(tmp_path, offset, chance.randint(1, 200))
        if dropped := re.fullmatch(rb"\n\[fairgpu: (\d+) bytes .*\]\n", data):
            assert int(dropped[1]) == end - offset
        else:
            assert data == written[offset:end]
        assert has_gap(chunk, offset) == bool(dropped)
        assert size == len(written)
        offset = end
        return data

    for _ in range(60):
        data = chance.randbytes(chance.choice([1, 30, 100, 450]))
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", write)
            log.write(data)
        written += data
        kept = sum(path.stat().st_size for path in tmp_path.iterdir())
        assert kept <= limit
        assert full_disk or kept >= min(len(written), limit * 7 // 8)
        assert full_disk or read_log(tmp_path, 0, 100).data == written[:100]
        follow()
    while follow():
        pass
    assert offset == len(written)
