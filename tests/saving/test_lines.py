"""Which output counts as a job's word on its saves."""

import pytest

from fairgpu.executors.base import AttemptId, Saved, SavesAtNotice
from fairgpu.executors.kubernetes.log_collector import LogWriter
from fairgpu.executors.local.supervision.saves import Scanner
from fairgpu.executors.logs import save_observations

SAVES = [
    b"fairgpu: saved\n",
    b"step 3\r\nfairgpu: saved\r\n",
    b"\r 40%|####      | 4/10 [00:01<00:02, 3.1it/s]   fairgpu: saved\n",
    b"4/10 - loss: 0.12fairgpu: saved\n",
    b"[default0]:fairgpu: saved\n",
    b"fairgpu: savedfairgpu: saved\n\n",
    b"x" * 1000 + b"\nfairgpu: saved\n",
]
MENTIONS = [
    b"fairgpu: saved step 3\n",
    b"fairgpu: saved",
    b"fairgpu: told to stop; saved\n",
    b"+ echo fairgpu: saved\n",
    b"+ sh -c train && echo fairgpu: done\n",
    b"+ echo 'fairgpu: done'\n",
    b"+ WORD=fairgpu: done\n",
    b"3.1it/s]+ echo fairgpu: done\n",
    b'    print("fairgpu: done")\n',
    b"    fairgpu: done\n",
    b"Building wheel for fairgpu: done\n",
    b"Copying ~/fairgpu: done\n",
    b"fairgpu: saves=notices\n",
]


def said(output, size):
    scanner = Scanner()
    for start in range(0, len(output), size):
        scanner.feed(output[start : start + size], "then")
    scanner.feed(b"", "later")
    return scanner.record


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_line_counts_however_it_arrives_and_a_mention_never_does(size):
    assert [output for output in SAVES if said(output, size) != {"saved": "then"}] == []
    assert [output for output in MENTIONS if said(output, size)] == []


def test_a_later_program_that_gets_ready_to_save_is_not_done():
    assert said(b"fairgpu: done\nfairgpu: saves=never\n", 99)["done"]
    assert not said(b"fairgpu: done\nfairgpu: saves=notice\n", 99)["done"]


def test_any_rank_may_tell_of_a_save_and_any_may_deny_saving_at_the_notice():
    id, ranks = AttemptId(1, 1), [{"saves": "notice", "saved": "7"}, {}, {"saved": "5"}]

    def seen():
        return list(save_observations(id, ranks, lambda stamp: (int(stamp), 10 - int(stamp))))

    assert seen() == [SavesAtNotice(id, True), Saved(id, 7, 3)]
    ranks[1] = {"saves": "never"}
    assert seen()[0] == SavesAtNotice(id, False)


def test_a_pods_lines_keep_their_times_and_count_once_when_they_are_read_again(tmp_path):
    first, second = "2027-01-01T00:00:01.000000000Z", "2027-01-01T00:00:02.000000000Z"
    old = f"{first} fairgpu: saved\n{second} fairgpu: saves=notice\n"
    writer = LogWriter(tmp_path)
    writer.rewind()
    writer.write(f"{old}{second} fairgpu: saves=never\n".encode())
    writer.save()

    writer = LogWriter(tmp_path)
    assert writer.rewind() == second
    writer.write(old.encode())
    assert writer.scanner.record == {"saved": first, "saves": "never", "done": ""}
