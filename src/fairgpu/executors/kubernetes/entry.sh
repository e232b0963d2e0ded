# The first process of a job's container. It needs only a POSIX shell, `sleep` and `mv`.
# Arguments: wait for a release (0 or 1), signal, pause (s), grace (1/100 s), minimum runtime (s), then the command.
# Optional settings come in variables FAIRGPU_ENTRY_*, which the command does not see.
# The kernel kills what is left when it exits. Comments and indentation are removed before it is sent.
# The functions of signals.sh and devices.sh are put before it.
#
# The server gives instructions through annotations, which the kubelet keeps as files in /fairgpu/orders.
# This script answers in the termination log, with one word a line for each event, in order, and perhaps a message.

# The shell's own remarks, such as "Terminated", are not the job's output.
exec 2>/dev/null

# Variables are set only in subshells, so that they never replace the job's.
nap() (
    PATH=$PATH:/usr/bin:/bin
    sleep "$1" || [ $? -gt 128 ] || sleep 1
)

answer() {
    printf '%s\n' "$@" >>/dev/termination-log
}

fail() {
    printf 'fairgpu: %s\n' "$2"
    answer exited "$2"
    exit "$1"
}

# `evicted` is written by the preStop hook, when Kubernetes itself ends the pod.
wanted_gone() {
    [ -s /fairgpu/orders/notice ] || [ -e /fairgpu/run/evicted ]
}

has_exited() {
    [ -e /fairgpu/run/exited ]
}

# Hundredths of a second since boot.
clock() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

job_is_alive() {
    for pid in /proc/[0-9]*; do
        pid=${pid#/proc/}
        [ "$pid" != "$self" ] && inspect "$pid" && [ "$parent" = 1 ] && return
    done
    return 1
}

# Waits for a notice or for the command's end, then signals and finally kills every process.
supervise() {
    trap '' HUP TERM USR1 USR2
    PATH=$PATH:/usr/bin:/bin
    signal=$1 grace=$3
    read -r self _ </proc/self/stat
    told=$self
    until wanted_gone || has_exited; do nap 0.1; done
    clock
    if has_exited; then
        [ "$grace" -lt 500 ] || grace=500
        deadline=$((now + grace))
    else
        deadline=$((now + grace))
        read -r reason </fairgpu/orders/notice
        printf '%s\n' "${reason:-Kubernetes is ending this pod}" >/fairgpu/run/draft
        answer noticed
        mv /fairgpu/run/draft /fairgpu/run/notice
        nap "$2"
    fi
    while ! has_exited || job_is_alive; do
        clock
        if [ "$now" -ge "$deadline" ]; then
            answer killed
            kill -9 -1
        else
            signal_job 1
        fi
        nap 0.1
    done
}

# tee ends with its input, and carries on when the file's disk is full.
copy_output() (
    PATH=$PATH:/usr/bin:/bin
    command -v tee >/dev/null && mkfifo /fairgpu/run/output && mkdir -p "${1%/*}/" && true >>"$1" || exit
    trap '' HUP TERM USR1 USR2
    { exec tee -a "$1" </fairgpu/run/output; } &
)

# No rank of a gang starts until all their containers run and have the job's snapshot. Then the server names rank 0's
# address.
if [ "$1" = 1 ]; then
    until wanted_gone || [ -s /fairgpu/orders/master ]; do nap 0.1; done
    read -r MASTER_ADDR </fairgpu/orders/master
    PET_MASTER_ADDR=$MASTER_ADDR
fi
if wanted_gone; then
    answer unstarted
    exit 143
fi
if [ -n "$FAIRGPU_ENTRY_GPUS" ]; then
    CUDA_VISIBLE_DEVICES=$(own_gpus "$FAIRGPU_ENTRY_GPUS" "") ||
        fail 125 "This privileged pod sees other jobs' GPUs, and nothing says which are its own. Remove \
'privileged' from the pod template, or give the device plugin the strategy envvar or volume-mounts, without CDI."
    unset FAIRGPU_ENTRY_GPUS
fi
if [ -n "$FAIRGPU_ENTRY_FOLDER" ]; then
    cd "$FAIRGPU_ENTRY_FOLDER" || fail 126 "Cannot enter the job's folder $FAIRGPU_ENTRY_FOLDER."
    unset FAIRGPU_ENTRY_FOLDER
fi
if [ -n "$FAIRGPU_ENTRY_SLURM" ]; then
    python3 -I -S -c "$FAIRGPU_ENTRY_SLURM" ||
        fail 126 "A script for Slurm needs python3, 3.9 or later, on the image's PATH. Choose another --image."
    unset FAIRGPU_ENTRY_SLURM
    export FAIRGPU_SLURM=/fairgpu/run/slurm PATH="/fairgpu/run/slurm/bin:$PATH"
    export SLURM_TMPDIR="${SLURM_TMPDIR:-/fairgpu/run/slurm/tmp}"
    [ "$SLURM_SUBMIT_DIR" != . ] || SLURM_SUBMIT_DIR=$PWD
    # Ranks meet at the first host of the list, and a node's name does not lead to its pod.
    if [ "$SLURM_NNODES" = 1 ]; then
        read -r HOSTNAME </proc/sys/kernel/hostname
        SLURMD_NODENAME=$HOSTNAME SLURM_NODELIST=$HOSTNAME
    else
        SLURM_NODELIST=$MASTER_ADDR,$FAIRGPU_ENTRY_PEERS
        [ "$NODE_RANK" != 0 ] || SLURMD_NODENAME=$MASTER_ADDR
    fi
    SLURM_JOB_NODELIST=$SLURM_NODELIST
    unset FAIRGPU_ENTRY_PEERS
fi
if ! command -v -- "$6" >/dev/null && [ ! -e "$6" ]; then
    fail 127 "Cannot run '$6': command not found in the image."
fi
if [ -n "$FAIRGPU_ENTRY_OUTPUT" ] && ! copy_output "$FAIRGPU_ENTRY_OUTPUT"; then
    fail 126 "Cannot write '$FAIRGPU_ENTRY_OUTPUT', or the image lacks mkdir, mkfifo or tee. Choose another --output."
fi
# Counted from now, since the image may have taken minutes to arrive.
FAIRGPU_PROTECTED_UNTIL=$(now=$(date +%s) && echo $((now + $5)) || echo "$FAIRGPU_PROTECTED_UNTIL")

# `fairgpu exec` starts from this.
(umask 077; export PWD; export -p >/fairgpu/run/draft-env && PATH=$PATH:/usr/bin:/bin mv /fairgpu/run/draft-env /fairgpu/run/env)

# The command stays in the foreground: in the background a shell would make it ignore INT and QUIT.
trap : INT
supervise "$2" "$3" "$4" >/dev/null &
shift 5
(
    [ -z "$FAIRGPU_ENTRY_OUTPUT" ] || exec >/fairgpu/run/output
    unset FAIRGPU_ENTRY_OUTPUT
    exec "$@" 2>&1
)
set -- $?
true >/fairgpu/run/exited
answer exited
wait
exit "$1"
