"""Parse the options of Slurm's commands as getopt does, and list which options of srun are supported."""

from __future__ import annotations

from ..notation import option_table
from .allocation import UnsupportedError, UsageError

Options = dict[str, str]

NO_MPI = "fairgpu's srun cannot join MPI ranks: start them with mpirun, or leave out --mpi"

HONOURED = option_table("""
    D,chdir= cpus-per-gpu= c,cpus-per-task= e,error= exact x,exclude= exclusive? export= gpu-bind= G,gpus=
    gpus-per-node= gpus-per-task= gres= h,help I,immediate? i,input= J,job-name= jobid= K,kill-on-bad-exit? l,label
    mem= mem-per-cpu= mem-per-gpu= mpi= multi-prog w,nodelist= N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node=
    tasks-per-node= open-mode= o,output= O,overcommit overlap E,preserve-env Q,quiet quit-on-interrupt r,relative=
    t,time= tres-bind= tres-per-task= u,unbuffered usage V,version W,wait=
""")
# These only tune speed or logging, or matter in Slurm only when srun makes an allocation of its own.
HARMLESS = option_table("""
    accel-bind= A,account= acctg-freq= b,begin= bcast? bcast-exclude= cluster-constraint= M,clusters= comment= compress?
    C,constraint= contiguous S,core-spec= cores-per-socket= cpu-bind= cpu_bind= cpu-freq= deadline= delay-boot=
    X,disable-status m,distribution= external-launcher B,extra-node-info= gpu-freq= gres-flags= hint= H,hold
    L,licenses= mail-type= mail-user= mcs-label= mem-bind= mem_bind= mincpus= msg-timeout= network= nice? k,no-kill?
    ntasks-per-core= ntasks-per-socket= s,oversubscribe p,partition= power= prefer= priority= profile= propagate? pty?
    q,qos= reboot reservation= send-libs? signal= slurmd-debug= sockets-per-node= spread-job switches= thread-spec=
    T,threads= threads-per-core= time-min= tmp= use-min-nodes v,verbose wckey=
""")
UNSUPPORTED = option_table("""
    bb= bbf= container= container-env= container-image= container-mounts= container-name=
    container-workdir= d,dependency= environment= epilog= gid= gpus-per-socket= het-group= Z,no-allocate F,nodefile=
    prolog= resv-ports? task-epilog= task-prolog= test-only uid= x11?
""")


def parse(words: list[str], known: dict[str, tuple[str, str]], in_order: bool = False) -> tuple[Options, list[str]]:
    """Return the options by long name, and the other words. With `in_order`, the first such word ends the options."""
    letters = {letter: name for name, (letter, _) in known.items()}
    options: Options = {}
    words = words.copy()
    others: list[str] = []
    while words and not (in_order and others):
        word = words.pop(0)
        if word == "--":
            break
        if word == "-" or not word.startswith("-"):
            others.append(word)
            continue
        if word.startswith("--"):
            start, has_value, value = word[2:].partition("=")
            names = [start] if start in known else [name for name in known if name.startswith(start)]
        else:
            has_value = value = word[2:]
            names = [letters[word[1]]] if word[1] in letters else []
            if names and value and not known[names[0]][1]:  # More letters follow, as in -lu.
                words.insert(0, f"-{value}")
        if len(names) != 1:  # Another release of Slurm, or a site's plugin, may know it.
            raise UnsupportedError(f"the option {word.partition('=')[0]} is unknown to fairgpu: leave it out")
        if known[names[0]][1] == "=" and not has_value:
            if not words:
                raise UsageError(f"option '{word}' requires an argument", 255)
            value = words.pop(0)
        options[names[0]] = value
    return options, others + words


def parse_srun(words: list[str]) -> tuple[Options, list[str]]:
    options, command = parse(words, {**HONOURED, **HARMLESS, **UNSUPPORTED}, in_order=True)
    for name in sorted(options.keys() & UNSUPPORTED.keys()):
        remedy = "leave it out"
        if name.startswith(("container", "environment")):
            remedy = "run the container yourself, as with `srun apptainer exec ...`"
        raise UnsupportedError(f"fairgpu's srun has no --{name}: {remedy}")
    if ":" in command:
        raise UnsupportedError("fairgpu's srun runs no heterogeneous steps: use --multi-prog, or several sruns")
    return options, command
