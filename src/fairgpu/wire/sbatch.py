"""What a script that was written for Slurm asks for, beyond the options that every job has."""

from typing import Literal

from typing_extensions import TypedDict


class Sbatch(TypedDict, total=False):
    """The options of sbatch that shape a job from inside. Each is there only if the script gave or implied it."""

    submit_dir: str  # Without it, this is the folder in which the job starts.
    submit_host: str
    account: str
    partition: str
    qos: str
    ntasks: int
    ntasks_per_node: int
    ntasks_per_gpu: int
    cpus_per_task: int
    cpus_per_gpu: int
    gpus: str  # These three are as they were written, like 2 or a100:2.
    gpus_per_node: str
    gpus_per_task: str
    gpu_bind: str
    overcommit: bool  # Its tasks share fewer CPUs than they would take.
    mem: int  # These three are megabytes.
    mem_per_cpu: int
    mem_per_gpu: int
    error: str  # These two are patterns, like the job's `output`.
    input: str
    open_mode: Literal["append", "truncate"]
    export: str  # This is NONE, or the names of the only variables that were passed.
    warning: int  # The job's signal comes so many seconds before its time limit.
    warn_script: bool  # That signal goes to the script alone, as with B:, and otherwise to the tasks of srun.
