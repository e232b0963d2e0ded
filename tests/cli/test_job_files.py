"""What `#SBATCH` scripts and YAML job files are read as. test_job_files_served.py runs some."""

# ruff: noqa: C408

import re
from pathlib import Path

import click
import pytest

from fairgpu.cli.commands.shell import shell
from fairgpu.cli.commands.submit import given_options, submit
from fairgpu.cli.job_files import with_files
from fairgpu.errors import BadInput

G, M, HOUR = 1 << 30, 1 << 20, 3600


class Cluster:
    """Answers the questions that a script can raise."""

    leaves = ("language/pretraining", "language/evaluation", "vision/evaluation", "vision/users", "R_D")
    pools = (("h100", 8), ("NVIDIA-A100-80GB", 4), ("a1000", 1))

    def info(self):
        return {"max_min_runtime": 8 * HOUR, "max_grace": 600, "user": "ada"}

    def _submits_to_slurm(self):
        return False

    def is_beside_server(self):
        return True

    def job(self, id):
        return {"state": "queued" if id == "9" else "running"}

    def jobs(self, **_):
        return [
            dict(id=id, array_id=array, name=name) for id, array, name in [(3, None, "a"), (5, 4, "a"), (7, 6, "b")]
        ]

    def nodes(self):
        size = dict(cpus=16.5, taken_cpus=0.5, memory=65 * G, taken_memory=G)
        return [dict(name=f"n{i}.lab", pool=pool, gpus=gpus, **size) for i, (pool, gpus) in enumerate(self.pools)]

    def budgets(self):
        paths = {*self.leaves, *(leaf.partition("/")[0] for leaf in self.leaves)}
        return [{"path": path, "leaf": path in self.leaves, "archived": False} for path in sorted(paths)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*words, cluster=None):
    with submit.make_context("submit", list(words)):
        return with_files(cluster or Cluster(), given_options())


def script(lines, *flags, body="torchrun train.py", cluster=None):
    directives = "".join(f"#SBATCH {line}\n" for line in lines.split("; "))
    Path("job.sh").write_text(f"#!/bin/sh\n{directives}{body}\n")
    return read(*flags, "job.sh", cluster=cluster)


def yaml(text, *words):
    Path("job.yaml").write_text(text)
    return read(*words or ["job.yaml"])


def part(options, wanted):
    return {name: options.get(name) for name in wanted}


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("--gres=gpu", dict(gpus=1, nodes=1, cpus=None, memory=None, pool=None)),
        ("--gres gpu:h100", dict(gpus=1, pool="h100")),
        ("--gres=gpu:a100:2; -N2", dict(gpus=2, nodes=2, pool="NVIDIA-A100-80GB")),
        ("-G 8 -N 2", dict(gpus=4, nodes=2)),
        ("--gpus=16", dict(gpus=8, nodes=2)),
        ("--gpus=a100:8", dict(gpus=4, nodes=2)),
        ("--gpus=7 --nodes=2", dict(gpus=4, nodes=2)),
        ("--gpus=12 --gpus-per-node=4", dict(gpus=4, nodes=3)),
        ("--gpus=16 --nodes=1-4", dict(gpus=8, nodes=2)),
        ("-n 4 --gpus-per-task=2 -c 3", dict(gpus=8, nodes=1, cpus=12)),
        ("-n 8 --ntasks-per-node=4 --gpus-per-task=1", dict(gpus=4, nodes=2, cpus=4)),
        ("-n 8 -N 2 -c 2 --mem-per-cpu=1G", dict(gpus=0, cpus=8, memory=8 * G)),
        ("--gpus=4 --ntasks-per-gpu=2 --mem-per-gpu=10gb", dict(cpus=8, memory=40 * G)),
        ("--gpus-per-node=2 --cpus-per-gpu=5 --mem=4000", dict(cpus=10, memory=4000 * M)),
        ("--mem-per-cpu=500", dict(cpus=1, memory=500 * M)),
        ("--mem=0", dict(memory=64 * G, cpus=None)),
        ("--exclusive", dict(gpus=8, cpus=16, memory=64 * G)),
        ("--exclusive --gres=gpu:a100:1 --mem=1G", dict(gpus=4, memory=64 * G)),
        ("--exclusive --oversubscribe", dict(gpus=0, cpus=None)),
        ("-n2 --tres-per-task=gres/gpu:1", dict(gpus=2, cpus=2)),
        ("-n2 --tres-per-task=cpu=3,gres/gpu:h100=2", dict(gpus=4, cpus=6, pool="h100")),
        ("--gpus-per-socket=2 --sockets-per-node=2", dict(gpus=4)),
        ("--gpus=8 --gpus-per-task=1 --ntasks-per-node=4", dict(gpus=4, nodes=2)),
        ("-n4 --gpus-per-task=1 --gres=gpu:2", dict(gpus=2, nodes=2)),
        ("-n2 --ntasks-per-node=4 --gpus-per-task=1", dict(gpus=2, nodes=1)),
        ("-N2 -n1", dict(nodes=1)),
        ("-n4 -c2 --overcommit", dict(cpus=2)),
        ("-n32 -G8", dict(cpus=16)),
        ("-n32 -G8 -c1", dict(cpus=32)),
        ("--gres=none", dict(gpus=0)),
        ("-w n1", dict(pool="NVIDIA-A100-80GB")),
        ("-x n[1-2],old7", dict(pool="h100")),
        ("-x old7", dict(pool=None)),
        ("-C a100&80gb|h100", dict(pool="NVIDIA-A100-80GB,h100")),
        ("-p long --gres=gpu:h100", dict(pool="h100")),
        ("-J a -d singleton,after:8", dict(after=("any:3", "any:4"))),
        ("-d singleton -a 0-3%2", dict(after=(), array="0-3%1")),
        ("--begin=now --tmp=1 -k --propagate=NONE; -b 2020-01-20T12:34:00", dict(name="job.sh")),
        ("--time 90", dict(timeout=5400, min_runtime=5400)),
        ("-t 10:30", dict(timeout=630, min_runtime=630)),
        ("-t1:02:03", dict(timeout=3723)),
        ("--time=2-12", dict(timeout=60 * HOUR, min_runtime=8 * HOUR)),
        ("--time=1-0:30", dict(timeout=24.5 * HOUR)),
        ("--time=0", dict(timeout=None, min_runtime=8 * HOUR)),
        ("--time=UNLIMITED --time-min=30", dict(timeout=None, min_runtime=1800)),
        ("--time=60 --time-min=0", dict(timeout=HOUR, min_runtime=HOUR)),
        ("""--job='a b'"c#d"\\ e#f --hold""", dict(name="a bc#d e", hold=False)),
        ("-HJ x; -J y # -J z", dict(name="y", hold=True)),
        ("-A PreTraining", dict(budget="language/pretraining")),
        ("--account=vision", dict(budget="vision/users")),
        ("--acco vision/evaluation", dict(budget="vision/evaluation")),
        ("-A r&d", dict(budget="R_D")),
        ("-p gpu,h100,a100", dict(pool="h100,NVIDIA-A100-80GB")),
        ("-p h100,a100 -C a100", dict(pool="NVIDIA-A100-80GB")),
        ("--array=0-15:4,20%2", dict(array="0-15:4,20%2")),
        ("-d afterok:1:2,afterany:3,afternotok:4,aftercorr:5", dict(after=("1", "2", "any:3", "failed:4", "each:5"))),
        ("--dependency= --mail-user= --account=", dict(after=(), budget=None)),
        ("-J\N{NO-BREAK SPACE}'a\N{NO-BREAK SPACE}b'", dict(name="a b")),
        ("-d 7", dict(after=("any:7",))),
        ("-o %x-%j.out -e %j.err", dict(output="%x-%j.out")),
        ("-e %j.err", dict(output="slurm-%j.out")),
        ("-a 1-2", dict(output="slurm-%A_%a.out")),
        ("-o /dev/null", dict(output=None)),
        ("--requeue; --no-requeue", dict(requeue=False)),
        ("--no-requeue; --requeue", dict(requeue=True)),
        ("--signal=B:SIGUSR1@120", dict(signal="USR1", grace=150)),
        ("--signal=2", dict(signal="INT", grace=90)),
        ("--signal=TERM@3600", dict(grace=600)),
        ("--nice", dict(priority=-100)),
        ("--nice=-5 -D sub --test-only", dict(priority=5, cwd="sub", dry_run=True)),
        (r"--export=A=\'1,2\',B=3", dict(env=("A='1,2'", "B=3"))),
        ("--export=ALL,A=1,PATH,NOT_SET_ANYWHERE", dict(env=("A=1", "PATH"))),
    ],
)
def test_directives(lines, wanted):
    assert part(script(lines), wanted) == wanted


@pytest.mark.parametrize(
    ("lines", "flags", "wanted"),
    [
        ("-G8 --mem-per-gpu=1G", "--nodes 4", dict(nodes=4, gpus=2, memory=2 * G)),
        ("-G8 --cpus-per-gpu=2", "--gpus 1", dict(gpus=1, cpus=2)),
        ("-t 600", "--timeout 1h", dict(timeout=HOUR, min_runtime=HOUR)),
        ("-t 600", "--spare", dict(timeout=10 * HOUR, min_runtime=None, spare=True)),
        ("-A nobody --gres=gpu:v100:1", "--budget b --pool p", dict(budget="b", pool="p")),
        ("--no-requeue --nice", "--requeue --priority 0", dict(requeue=True, priority=0)),
        ("--gres=shard:2", "--gpus 0.25", dict(gpus=0.25)),
        ("-G1", "--array 0-1", dict(output="slurm-%A_%a.out")),
        ("--export=ALL,A=1", "--env A=2", dict(env=("A=1", "A=2"))),
    ],
)
def test_flags_win(lines, flags, wanted):
    assert part(script(lines, *flags.split()), wanted) == wanted


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("-J 'open", "not closed"),
        ("--time", "needs a value"),
        ("--time = 5", "no spaces around"),
        ("--time --hold", "needs a value"),
        ("--time=2h", "not a time"),
        ("--time=5 --time-min=6", "longer than --time"),
        ("--gpu=2", "could mean"),
        ("--acount=x", "Did you mean --account?"),
        ("--job_name=x", "Did you mean --job-name?"),
        ("-time=5", "two dashes"),
        ("\N{EN DASH}-gpus=1", "retype its dashes"),
        ("-J two words", "'words' is not an option"),
        ("--hold=yes", "takes no value"),
        ("--gres=gpu:two:x", "not a whole number"),
        ("--gres=gpus:2", "like gpu:2"),
        ("--gres=gpu:h100:1,gpu:a100:1", "one kind"),
        ("--gres=gpu:h10:1", "Did you mean 'h100'?"),
        ("--gres=gpu:1 --gpus-per-node=2", "conflicts"),
        ("--mem=1G --mem-per-cpu=1G", "conflicts with --mem on line 2"),
        ("--mem=lots", "not a size"),
        ("-N 0", "from 1"),
        ("-N 4-2", "backwards"),
        ("-A evaluation", "language/evaluation, vision/evaluation"),
        ("-A pretrainin", "no budget"),
        ("--array=1..5", "like 0-9"),
        ("-d expand:1", "no equivalent"),
        ("-d after:9", "has not started"),
        ("--gres=shard:2", "--gpus 0.25"),
        ("--tres-per-task=gres/mps:50", "--gpus 0.25"),
        ("--gres=gpu:1,lscratch:50", "not a resource"),
        ("--gpus-per-socket=1", "--sockets-per-node"),
        ("--ntasks-per-gpu=2", "how many GPUs"),
        ("--gpus=2 --gpus-per-node=4", "conflicts"),
        ("-n4 --gpus=2 --gpus-per-task=1", "conflicts"),
        ("-N1 -n4 --ntasks-per-node=2", "needs 2 nodes"),
        ("--mem-per-gpu=1G", "no GPU"),
        ("--exclusive=user", "some jobs only"),
        ("-C v100", "no pool 'v100'"),
        ("-p gpu", "no pool 'gpu'"),
        ("-p a100 --gres=gpu:h100", "ruled out"),
        ("-w old7", "not in `fairgpu node list`"),
        ("-p h100 -x n0", "every pool"),
        ("-x n[", "not a list of nodes"),
        ("--begin=now+1hour", "cannot wait for a time"),
        ("--tmp=900T", "so much in /tmp"),
        ("--open-mode=new", "append or truncate"),
        ("--wait", "use `fairgpu run`"),
        ("--our-site-has-this", "remove it"),
        ("--container-image=x", "--image"),
        ("-d afterok:$ID", "needs job ids"),
        ("-d afterok:1?afterok:2", "any one"),
        ("--signal=LOUD", "not a signal"),
        ("-o logs/", "not a folder"),
        ("hetjob", "one shape"),
    ],
)
def test_a_malformed_directive_is_refused_with_its_line(lines, message):
    with pytest.raises(BadInput, match=rf"^job\.sh, line 2: .*{re.escape(message)}"):
        script(lines)


def test_whatever_is_ignored_is_named_with_its_line(capsys):
    Path("job.sh").write_text(
        "#!/bin/sh\n"
        "#SBATCH --mail-type=END -q high --time=2-0\n"
        "##SBATCH --gpus=3\n"
        "\n"
        "  #SBATCH --gpus=4\n"
        "#SBATCH --hint nomultithread -x old\n"
        "CUDA_VISIBLE_DEVICES=0,1 srun python x.py ${SLURM_JOB_ID}\n"
        "#SBATCH --gpus=5\n"
    )
    assert read("job.sh")["gpus"] == 0
    said = capsys.readouterr().err.splitlines()
    wanted = [
        "line 7 sets CUDA_VISIBLE_DEVICES=0,1",
        "line 2: only the first 8h",
        "line 2: ignoring --mail-type=END",
        "line 2: ignoring --qos=high",
        "line 5: ignoring '#SBATCH --gpus=4'",
        "line 6: ignoring --exclude=old",
        "line 6: ignoring --hint=nomultithread",
        "line 8: ignoring '#SBATCH --gpus=5': as in Slurm, directives end at the first command, on line 7",
        "NO GPU",
        "--output slurm-%j.out --timeout 2d --min-runtime 8h --gpus 0",
    ]
    assert [part in line for part, line in zip(wanted, said, strict=True)] == [True] * len(wanted), said


def test_names_that_leave_no_choice_are_only_remarked_on(capsys):
    small = Cluster()
    small.leaves, small.pools = ["default"], [("default", 2)]
    options = script("-A lab --gres=gpu:v100:1", cluster=small)
    assert (options["budget"], options["pool"], options["gpus"]) == (None, None, 1)
    assert re.search(r"ignoring --account=lab.*\n.*ignoring the type 'v100'", capsys.readouterr().err)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_however_a_script_was_saved(encoding, newline):
    text = "#!/bin/sh\n#SBATCH -J café\necho hi\n"
    Path("job").write_text(text, encoding, newline=newline)
    assert part(read("job"), ["name", "script"]) == {"name": "café", "script": text}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        *(("#!/bin/sh\n#SBATCH -G1\n".encode(each), "UTF-16") for each in ("utf-16", "utf-16-be", "utf-32")),
        (b"#!/bin/sh\r#SBATCH -G1\rtrue\r", "carriage returns alone"),
        (b"#!/bin/sh\n#SBATCH -G1\ntrain --out dir\r\n", "line 3: only some lines"),
    ],
)
def test_a_script_that_only_a_guess_could_mend_is_refused(content, complaint):
    Path("job").write_bytes(content)
    with pytest.raises(BadInput, match=complaint):
        read("job")


@pytest.mark.parametrize("content", [b"#!/bin/sh\ncat <<E\nGET /\r\nE\n", b"echo caf\xe9"])
def test_a_plain_script_is_sent_byte_for_byte(content):
    Path("job.sh").write_bytes(content)
    assert read("job.sh")["script"].encode(errors="surrogateescape") == content


def test_a_scripts_other_bytes_are_left_alone():
    content = b"#!/bin/sh\n#SBATCH -G1\nprintf 'caf\xe9 \x01 \r \xc2\xa0 \xef\xbb\xbf'\n\x1a"
    Path("job").write_bytes(content)
    assert read("job")["script"].encode(errors="surrogateescape") == content


def test_which_files_are_scripts(capsys):
    Path("plain.sh").write_text("tr -d '\r'\n")
    assert part(read("plain.sh"), ["script", "gpus"]) == {"script": "tr -d '\r'\n", "gpus": None}
    Path("plain.sh").write_text("#!/bin/sh\n##SBATCH -G2\n")
    Path("plain.sh").chmod(0o755)
    assert "script" in read("plain.sh")
    assert "script" not in read("./plain.sh")  # it may look for files beside $0
    Path("plain.sh").write_text("#!/bin/sh\n", newline="\r\n")
    assert read("./plain.sh")["script"] == "#!/bin/sh\n"
    Path("true").write_text("#!/bin/false\n")
    assert "script" not in read("true")
    script("-G2")
    assert read("bash", "job.sh")["gpus"] is None
    assert "leave out `bash`" in capsys.readouterr().err
    read("typo.sh")
    assert "no file typo.sh here" in capsys.readouterr().err
    with pytest.raises(BadInput, match="no file"):
        read("typo.sbatch")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#SBATCH -G1\ntrue\n", "line 1: a script must begin"),
        (b"", "is empty"),
        (b"#!/bin/sh\n#SBATCH -G1\n#PBS -l walltime=1\n", "line 3: Slurm would act"),
        (b"#!/bin/sh\n\0\0", "not a text file"),
        (b"#!/bin/sh\n" + b"#SBATCH -v\n" * 2000, "limit of 1,000"),
        (b"#!/bin/sh\n" + b"true\n" * 200_000, "limit of 512K"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_script_is_refused(content, message):
    Path("job.sh").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        read("job.sh")


JOB = """\
name: no
gpus: 2
Min-Runtime: 2:00:00
memory: 4G
no_requeue: true
after: [1, any:2]
secret: wandb
pool: [a, b]
env: {LR: 1.10, HOME: }
command: python train.py --tag 'a b'
"""


def test_a_job_file_is_its_flags():
    flags = "--name no --gpus 2 --min-runtime 2h --memory 4G --no-requeue --after 1 --after any:2 --secret wandb"
    same = read(*f"{flags} --pool a,b --env LR=1.10 --env HOME".split(), "python", "train.py", "--tag", "a b")
    assert yaml(JOB) == yaml(JOB, "--file", "job.yaml") == same


def test_every_flag_is_a_key():
    for option in submit.params:
        if isinstance(option, click.Option) and option.name not in ("file", "as_json"):
            assert yaml(f"{option.opts[0][2:]}:\ncommand: [x]")["command"] == ("x",)


@pytest.mark.parametrize(
    "words", ["--gpus 1 --spare job.yaml", "job.yaml --gpus 1 --spare", "--spare -- job.yaml --gpus=1"]
)
def test_flags_win_over_a_job_file(words):
    wanted = dict(gpus=1, spare=True, min_runtime=None, memory=4 * G)
    assert part(yaml(JOB, *words.split()), wanted) == wanted


def test_the_command_of_a_job_file():
    assert yaml(JOB, "--file", "job.yaml", "ls", "-l")["command"] == ("ls", "-l")
    assert yaml("command: |\n  cd x\n  echo $A\n")["command"] == ("bash", "-c", "cd x\necho $A")
    for words in ("job.yaml ls", "job.yaml other.yaml", "job.yaml --file other.yaml", "--file other.yaml job.yaml"):
        with pytest.raises(click.UsageError, match="one job file at a time"):
            read(*words.split())
    script("-G2 -J inner -t5")
    wanted = dict(gpus=2, min_runtime=300, name="outer", command=("job.sh", "1"))
    assert part(yaml("name: outer\nspare: no\ncommand: job.sh 1"), wanted) == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: x\nmin_runtim: 1h", "line 2: unknown key 'min_runtim'. Did you mean 'min_runtime'?"),
        ("command: x\ntimeout: 90", "line 2: timeout: '90' needs a unit"),
        ("command: x\nnodes: two", "line 2: nodes: 'two' is not"),
        ("command: x\nspare: maybe", "line 2: 'spare' must be true or false"),
        ("command: x\nname: [a]", "line 2: 'name' must be text"),
        ("command: x\nfile: other.yaml", "line 2: unknown key 'file'"),
        ("command: echo 'x", "line 1: the command has a quote"),
        ("command: []", "line 1: 'command' must begin"),
        ("- a\n- b", "line 1: the file must be a mapping"),
        ("command: x\narray: [1, 5-2]", "line 2: array: the array's range 5-2"),
        ("command: x\nspare: yes\nmin_runtime: 1h", "spare and min_runtime each"),
        ("gpus: 1", "has no command"),
    ],
)
def test_a_bad_job_file_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput, match=rf"^job\.yaml.*{re.escape(message)}"):
        yaml(text)


@pytest.mark.parametrize(
    ("command", "words", "advice"),
    [
        (submit, "--dependency=afterok:1 job.sh", "--dependency is Slurm's: use --after"),
        (submit, "--parsable job.sh", "prints only the id"),
        (submit, "job.yaml -Avision", "-A is Slurm's: use --budget"),
        (submit, "--gpsu 1 true", "No such option"),
        (shell, "--gres gpu:1", "use --gpus"),
        (shell, "--array 0-3", "--array is for `fairgpu submit`"),
    ],
)
def test_an_option_from_elsewhere_is_refused_with_ours(command, words, advice):
    with pytest.raises(click.UsageError, match=advice):
        command.make_context(command.name, words.split())


def test_a_python_file_that_could_never_start_is_refused_before_it_waits():
    Path("train.py").write_text("print(1)\n")
    with pytest.raises(BadInput, match=r"write python train\.py"):
        read("train.py")
    assert read("python", "train.py")["command"] == ("python", "train.py")
