# Runs a command once on each of the job's nodes. It needs only bash, the core utilities and Slurm's own commands.
# batches.py puts the job's settings and signals.sh before this text. Our variables begin with _fairgpu_ or live in
# subshells, so that they never replace the job's.
#
# The signal URG asks for a stop. Slurm can signal only whole groups of processes, and programs ignore that one.

_fairgpu_job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
_fairgpu_job=${_fairgpu_job:-$SLURM_JOB_ID}
_fairgpu_restarts=${SLURM_RESTART_COUNT:-0}
_fairgpu_failed=$_fairgpu_folder/$_fairgpu_job.failed # There is one such file for each attempt that failed by itself.
_fairgpu_path=$PATH
PATH=/usr/bin:/bin:$_fairgpu_slurm:$PATH

fail() {
    printf 'fairgpu: %s\n' "$2"
    return "$1"
}

# People set variables to change what Slurm's commands do.
slurm() (
    unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SCONTROL_@}"
    SLURM_TIME_FORMAT=%s exec timeout 3 "$@"
)

reason() {
    comment=$(slurm squeue -h -a -j "$_fairgpu_job" -o %k)
    if [[ $comment =~ \[fairgpu:\ ([^]]*)\]$ ]]; then echo "${BASH_REMATCH[1]}"; else echo "another rank has failed"; fi
}

give_notice() {
    trap '' URG TERM ALRM
    kill "$timer"
    # The file is on the node's own disk, since a file server's clients may not see a new file for a minute.
    printf '%s\n' "$1" >"$_fairgpu_run/draft" && mv "$_fairgpu_run/draft" "$FAIRGPU_NOTICE_FILE"
}

any_is_alive() {
    for pid; do inspect "$pid" && return; done
    return 1
}

# Gives the notice and then the signal, waits out the grace, and kills what is left.
stop() {
    give_notice "$1"
    sleep 0.1
    signal=$_fairgpu_signal ours="$BASHPID $_fairgpu_copier" deadline=$((SECONDS + _fairgpu_grace + 1))
    told=$ours
    until [[ $told != "$ours" || -e $_fairgpu_run/exited ]]; do
        signal_job $$ srun
        told=${told%% }
    done
    # A signal would make srun kill its tasks, so Slurm passes it to them. It takes KILL to mean a cancellation.
    for pid in ${told#"$ours"}; do
        inspect "$pid" && [[ $name == srun && $signal != KILL ]] &&
            slurm scancel --signal="$(kill -l "$signal")" "$_fairgpu_job" && break
    done
    while any_is_alive ${told#"$ours"}; do
        ((SECONDS < deadline)) || kill -KILL ${told#"$ours"}
        sleep 0.05
    done
    exit
}

# Succeeds one grace before Slurm's time limit, at which Slurm would signal every process with no notice.
await_limit() {
    printf -v began '%(%s)T' -1
    while printf -v now '%(%s)T' -1; ((now < began + _fairgpu_timeout)); do
        if ((now >= ${due:=0})); then # An administrator may have raised the limit.
            end=$(slurm squeue -h -a -j "$_fairgpu_job" -o %e)
            [[ $end =~ ^[0-9]+$ ]] || end=$((now + _fairgpu_grace + 600))
            due=$((end - (end - began < 2 * _fairgpu_grace ? (end - began) / 2 : _fairgpu_grace)))
            ((now < due)) || return 0
        fi
        left=$(((due < began + _fairgpu_timeout ? due : began + _fairgpu_timeout) - now))
        sleep $((left < 60 ? left : 60))
    done
}

supervise() {
    trap '' HUP INT QUIT USR1 USR2
    unset due
    await_limit &
    timer=$!
    trap 'kill "$timer"; exit' ALRM
    trap 'stop "$(reason)"' URG
    trap 'give_notice "Slurm is ending this job"; exit' TERM
    [[ ! -e $_fairgpu_failed.$_fairgpu_restarts ]] || stop "another rank has failed"
    wait "$timer" && : >"$_fairgpu_run/late" && stop "it has reached its time limit"
}

start_command() (
    PATH=$_fairgpu_path
    type -P -- "${_fairgpu_command[0]}" >/dev/null || [[ -e ${_fairgpu_command[0]} ]] ||
        fail 127 "Cannot run '${_fairgpu_command[0]}': command not found on $SLURMD_NODENAME." || exit
    # Libraries change their behaviour when they see Slurm's variables, so only a job that expects them has them.
    for _fairgpu_name in "${!SLURM_@}" "${!SLURMD_@}"; do
        [[ $_fairgpu_keeps_variables || $_fairgpu_name == SLURM_@(ARRAY_*|CONF*) ]] || unset "$_fairgpu_name"
    done
    exec -- "${_fairgpu_command[@]}" 2>&1
)

open_log() {
    set -- "$_fairgpu_folder/$_fairgpu_job.rank$NODE_RANK" "$(output_copy)"
    cd -- "${_fairgpu_cwd:-$FAIRGPU_CHECKPOINT_DIR}" || fail 126 "Cannot enter the job's folder $_fairgpu_cwd." || return
    [[ -z $2 ]] || { mkdir -p -- "$(dirname -- "$2")" && : >>"$2"; } ||
        fail 126 "Cannot write '$2'. Choose another --output." || return
    # With a pipe as its output, a job that opens /dev/stderr cannot empty its log.
    exec > >(trap '' HUP INT TERM USR1 USR2; exec tee -a -- "$1" ${2:+"$2"} >/dev/null)
    _fairgpu_copier=$!
}

# A process that the job left behind may keep the pipe open.
close_log() (
    for _ in {1..250}; do inspect "$_fairgpu_copier" && sleep 0.02 || break; done
)

run_rank() {
    _fairgpu_run=$(mktemp -d /tmp/fairgpu.XXXXXXXX) || fail 126 "Cannot write in /tmp on $SLURMD_NODENAME." || return
    trap 'rm -rf "$_fairgpu_run"' EXIT
    export NODE_RANK=${SLURM_NODEID:-0} PET_NODE_RANK=${SLURM_NODEID:-0} FAIRGPU_NOTICE_FILE=$_fairgpu_run/notice
    _fairgpu_ending= _fairgpu_copier=0
    trap _fairgpu_ending=yes TERM URG
    trap : INT
    mkdir -p -m 700 "$FAIRGPU_CHECKPOINT_DIR" || fail 126 "Cannot make the folder $FAIRGPU_CHECKPOINT_DIR." || return
    if open_log; then
        supervise >/dev/null &
        _fairgpu_supervisor=$!
        start_command # In the background a shell would make it ignore INT and QUIT.
        _fairgpu_status=$?
        : >"$_fairgpu_run/exited"
        kill -ALRM $_fairgpu_supervisor
        while kill -0 $_fairgpu_supervisor; do wait $_fairgpu_supervisor; done
    else
        _fairgpu_status=$?
    fi
    exec >/dev/null
    close_log
    set -- "$_fairgpu_folder/$_fairgpu_job.rank$NODE_RANK"
    if [[ -e $_fairgpu_run/late ]]; then
        ((_fairgpu_status == 0)) && tail -c 4096 "$1" | grep -qx 'fairgpu: done' && return
        printf '\n%s\n' "fairgpu: $_fairgpu_too_late" >>"$1"
        return 124
    fi
    if ((_fairgpu_status)) && [[ -z $_fairgpu_ending && ! -e $FAIRGPU_NOTICE_FILE ]]; then
        (set -C && echo $_fairgpu_status >"$_fairgpu_failed.$_fairgpu_restarts")
        ((_fairgpu_nodes == 1)) || slurm scancel --signal=URG "$_fairgpu_job"
    fi
    return $_fairgpu_status
}

# Jobs that share a node have different ids, but something else may use the port.
free_port() (
    port=$((20000 + SLURM_JOB_ID % 10000))
    while grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X $port) " /proc/net/tcp{,6}; do port=$((port + 1009)); done
    echo $port
)

run_job() {
    ln -sfn "${_fairgpu_folder##*/}" "${_fairgpu_folder%/*}/${_fairgpu_job%_*}"
    export FAIRGPU_JOB_ID=$_fairgpu_job FAIRGPU_PROTECTED_UNTIL=$(($(date +%s) + _fairgpu_min_runtime))
    export FAIRGPU_ATTEMPT=$((_fairgpu_earlier[${SLURM_ARRAY_TASK_ID:-0}] + _fairgpu_restarts + 1))
    export FAIRGPU_CHECKPOINT_DIR=$_fairgpu_checkpoints${SLURM_ARRAY_TASK_ID:+.$SLURM_ARRAY_TASK_ID}
    if [[ $SLURM_ARRAY_JOB_ID ]]; then
        export FAIRGPU_ARRAY_ID=$SLURM_ARRAY_JOB_ID FAIRGPU_ARRAY_INDEX=$SLURM_ARRAY_TASK_ID "${_fairgpu_array[@]}"
    fi
    export MASTER_ADDR=127.0.0.1 MASTER_PORT=$(free_port)
    ((_fairgpu_nodes == 1)) || MASTER_ADDR=$(uname -n)
    export PET_MASTER_ADDR=$MASTER_ADDR PET_MASTER_PORT=$MASTER_PORT
    if ((_fairgpu_nodes == 1)); then
        run_rank
    else # A rank that has saved must not have Slurm kill the others.
        trap : TERM
        PATH=$_fairgpu_path "$(type -P srun)" --nodes=$_fairgpu_nodes --ntasks=$_fairgpu_nodes --kill-on-bad-exit=0 \
            --quiet --wait=0 --mpi=none --export=ALL ${SLURM_CPUS_PER_TASK:+-c "$SLURM_CPUS_PER_TASK"} \
            /bin/bash -p "$_fairgpu_folder/job.sh" rank 2>&1
    fi
    _fairgpu_status=$?
    read -r _fairgpu_status <"$_fairgpu_failed.$_fairgpu_restarts" || return $_fairgpu_status
    set -- "$_fairgpu_failed".*
    if (($# <= _fairgpu_retries)); then
        echo "fairgpu: It exited with $_fairgpu_status. Retry $# of $_fairgpu_retries follows." \
            >>"$_fairgpu_folder/$_fairgpu_job.rank0"
        slurm scontrol requeue Incomplete "$_fairgpu_job" && sleep 60
    fi
    return "$_fairgpu_status"
}

exec 2>/dev/null # The shell's own remarks, such as "Terminated", are not the job's output.
if [[ $1 == rank ]]; then run_rank; else run_job; fi
