"""From a folder to an archive and back."""

import gzip
import io
import os
import random
import subprocess
import tarfile

import pytest

from fairgpu.errors import BadInput
from fairgpu.executors.job_setup import unpack_command
from fairgpu.snapshots import archive, pack
from fairgpu.snapshots.archive import END, FILE, FOLDER, LINK, Entry, header
from fairgpu.snapshots.listing import list_folder


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True).stdout


def listed(root):
    names = map(os.fsdecode, list_folder(bytes(root)))
    return {name for name in names if not (root / name).is_dir()}


def round_trip(source, copy):
    packed = pack.pack(str(source))
    assert archive.check(io.BytesIO(packed.compressed())) == packed.digest
    subprocess.run(unpack_command(str(copy)), input=packed.compressed(), check=True)
    return copy / "files"


def test_random_rules_leave_out_what_git_does(tmp_path):
    rng = random.Random(7)
    folders, names = ["", "a/", "b/", "a/b/", "a/b/a/", "b/c d/"], ["x", "a.log", "b1", "#c", "!d", "e ", "[", "é"]
    write(tmp_path, {folder + name: "" for folder in folders for name in names})
    git(tmp_path, "init")
    parts = ["a", "b", "x", "*", "**", "*.log", "?", "??", "[a-b]*", "[!a]", "b[[:digit:]]", "\\#c", "#c", "\\!d"]
    parts += ["e\\ ", "e ", "[", "\\[", "[]x]", "[z-a]", "c d", "é", "x\\", "***"]

    def rule():
        body = "/".join(rng.choices(parts, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + body + rng.choice(["", "", "/"])

    for _ in range(60):
        rules = {f"{folder}.gitignore": "\n".join(rule() for _ in range(rng.randrange(6))) for folder in folders}
        write(tmp_path, rules)
        theirs = git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")[:-1]
        assert listed(tmp_path) == set(theirs), rules


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\r"), ("utf-8-sig", "\r\n")])
def test_rules_hold_outside_a_repository_however_they_were_saved(tmp_path, encoding, end):
    write(tmp_path, {".gitignore": f"*.pt{end}!keep.pt{end}.gitignore".encode(encoding), "a.pt": "", "s/keep.pt": ""})
    assert listed(tmp_path) == {"s/keep.pt"}


def test_only_an_escaped_space_counts_at_the_end_of_a_rule(tmp_path):
    write(tmp_path, {".gitignore": ".gitignore\na\\  \nb\\\\ \n", "a ": "", "a": "", "b\\": ""})
    assert listed(tmp_path) == {"a"}


def test_rules_that_git_cannot_read_are_refused(tmp_path):
    write(tmp_path, {".gitignore": "secret".encode("utf-16")})
    with pytest.raises(BadInput, match=r"\.gitignore is not text that git can read: save it as UTF-8"):
        listed(tmp_path)


def test_subfolders_tracked_files_and_nested_repositories(tmp_path):
    files = ["a.py", "a.pt", "secret", "data/kept.csv", "data/big.csv", "lib/b.pt", "lib/b.o", "data/try/c.pt"]
    write(tmp_path / "p", dict.fromkeys(files, ""))
    git(tmp_path, "init")
    git(tmp_path / "p/lib", "init")
    write(tmp_path, {".gitignore": "*.pt\n/p/data/", ".git/info/exclude": "secret", "p/lib/.gitignore": "*.o\n.*"})
    git(tmp_path, "add", "--force", "p/data/kept.csv")
    assert listed(tmp_path / "p") == {"a.py", "data/kept.csv", "lib/b.pt"}
    assert listed(tmp_path / "p/data/try") == {"c.pt"}  # asked for, though the repository ignores it


def test_odd_names_modes_and_empty_folders_survive(tmp_path):
    names = ["-rf", "a\nb", "é ü", os.fsdecode(b"\xff"), "d" * 200 + "/" + "e" * 200, "back\\slash", "run"]
    source = write(tmp_path / "source", {name: os.fsencode(name) for name in names})
    (source / "run").chmod(0o4755)
    (source / "empty").mkdir()
    os.mkfifo(source / "fifo")
    copy = round_trip(source, tmp_path / "copy")
    assert {name: (copy / name).read_bytes() for name in listed(copy)} == {name: os.fsencode(name) for name in names}
    assert [(copy / name).stat().st_mode & 0o4100 for name in ("run", "-rf")] == [0o100, 0]
    assert (copy / "empty").is_dir()


def test_a_link_leads_to_the_frozen_file_or_else_to_the_original(tmp_path):
    write(tmp_path, {"data/x": "", "source/a.py": "", "source/big.pt": "", "source/.gitignore": "*.pt"})
    source = tmp_path / "source"
    links = {
        "a.py": "a.py",
        f"{source}/a.py": "a.py",
        "../source/a.py": "a.py",
        "../data/": f"{tmp_path}/data",
        "big.pt": f"{source}/big.pt",
        "later/best": "later/best",
        "/mnt/on/the/node": "/mnt/on/the/node",
        ".": ".",
    }
    for number, target in enumerate(links):
        (source / str(number)).symlink_to(target)
    copy = round_trip(source, tmp_path / "far/copy")
    assert [str((copy / str(number)).readlink()) for number in range(len(links))] == list(links.values())


def test_the_digest_depends_on_content_and_mode_but_not_on_time_or_place(tmp_path):
    one, two = write(tmp_path / "one", {"a": "1", "b": "2"}), write(tmp_path / "two", {"b": "2", "a": "1"})
    os.utime(two / "a", (1, 1))
    digests = [pack.pack(str(one)).digest]
    assert pack.pack(str(two)).digest == digests[0]
    for change in (lambda: (two / "a").chmod(0o755), lambda: (two / "b").write_text("3")):
        change()
        digests.append(pack.pack(str(two)).digest)
    assert len(set(digests)) == 3


def test_files_that_vanish_or_change_while_they_are_read(tmp_path, monkeypatch):
    source = write(tmp_path / "source", {"a": "half", "gone/b": ""})
    edits, fstat = ["whole"], os.fstat

    def interfere(fd):
        if edits:
            (source / "a").write_text(edits.pop())
            subprocess.run(["rm", "-rf", source / "gone"], check=True)
        return fstat(fd)

    monkeypatch.setattr(os, "fstat", interfere)
    monkeypatch.setattr(pack, "TRIES", 2)
    copy = round_trip(source, tmp_path / "copy")
    assert {path.name: path.read_text() for path in copy.iterdir()} == {"a": "whole"}
    edits += ["1", "22"]
    with pytest.raises(BadInput, match="'a' keeps changing"):
        pack.pack(str(source))


def test_an_oversized_folder_is_refused_unread_and_the_culprits_are_named(tmp_path, monkeypatch):
    write(tmp_path, {"runs/model.pt": "", "a.py": "x"} | {f"images/{number}": "" for number in range(150)})
    os.truncate(tmp_path / "runs/model.pt", 1 << 40)  # reading it would never end
    with pytest.raises(BadInput, match=r"'runs/model.pt' \(1T\).*\.gitignore"):
        pack.pack(str(tmp_path))
    monkeypatch.setattr(archive, "MAX_FILES", 120)
    with pytest.raises(BadInput, match=r"more than the 120 files.*'images/'"):
        pack.pack(str(tmp_path))


def test_a_program_that_would_be_missing_is_refused(tmp_path):
    write(tmp_path, {"up": "", "code/.gitignore": ".venv", "code/.venv/python": "", "code/bin/run": ""})
    (tmp_path / "code/tools").symlink_to(".venv")
    folder = str(tmp_path / "code")
    packed = pack.pack(folder)
    for program in ("./bin/run", "tools/python", "python", f"{folder}/.venv/python"):
        pack.check_program(packed, folder, program)
    for program in (".venv/python", "../up"):
        with pytest.raises(BadInput, match="absolute path"):
            pack.check_program(packed, folder, program)


def file(name):
    return header(Entry(name, FILE))


def setuid_file():
    info = tarfile.TarInfo("a")
    info.mode = 0o4755
    return info.tobuf(tarfile.GNU_FORMAT)


BAD_ARCHIVES = {
    "up": file(b"../x"),
    "absolute": file(b"/x"),
    "up and down": header(Entry(b"a", FOLDER)) + file(b"a/../../x"),
    "through a link": header(Entry(b"a", LINK, target=b"..")) + file(b"a/x"),
    "over a link": header(Entry(b"a", LINK, target=b"../x")) + file(b"a"),
    "hard link": header(Entry(b"a", tarfile.LNKTYPE, target=b"../x")),
    "device": header(Entry(b"a", tarfile.CHRTYPE)),
    "sparse": header(Entry(b"a", tarfile.GNUTYPE_SPARSE)),
    "pax": header(Entry(b"a", tarfile.XHDTYPE, 1 << 20)),
    "huge": header(Entry(b"a", FILE, 1 << 40)),
    "negative": header(Entry(b"a", FILE, -512)),
    "endless name": header(Entry(b"a", tarfile.GNUTYPE_LONGNAME, 1 << 30)),
    "cut short": header(Entry(b"a", FILE, 5000)),
    "hidden behind the end": END + file(b"x"),
    "bomb": bytes(2 << 20),
    "many": b"".join(file(b"%d" % number) for number in range(11)),
    "setuid": setuid_file(),
    "another dialect": tarfile.TarInfo("a").tobuf(tarfile.USTAR_FORMAT),
    "no tar": b"x" * 512,
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_a_bad_archive_is_refused(monkeypatch, name):
    monkeypatch.setattr(archive, "MAX_TAR", 1 << 20)
    monkeypatch.setattr(archive, "MAX_FILES", 10)
    data = gzip.compress(BAD_ARCHIVES[name] + END)
    with pytest.raises(BadInput, match="not one that fairgpu can unpack"):
        archive.check(io.BytesIO(data))


def test_an_archive_that_breaks_off_leaves_nothing(tmp_path):
    data = pack.pack(str(write(tmp_path / "source", {"a": "1", "b": os.urandom(100_000)}))).compressed()
    assert subprocess.run(unpack_command(str(tmp_path / "copy")), input=data[:-500], capture_output=True).returncode
    assert not list((tmp_path / "copy").iterdir())
