# A privileged container sees every GPU of its node, so its own are not the first ones, and must be looked up.

# Prints the value for CUDA_VISIBLE_DEVICES, or fails if nothing says which of the visible GPUs are the job's.
# Arguments: the number of GPUs that the job has, and the root of the file system, without its slash.
own_gpus() (
    PATH=$PATH:/usr/bin:/bin:/usr/local/nvidia/bin
    wanted=$1 root=$2 visible=0 own=
    for device in "$root"/dev/nvidia[0-9]*; do
        [ ! -e "$device" ] || visible=$((visible + 1))
    done
    # The device plugin names them in a variable, or by mounts. With CDI alone it leaves no trace in the container.
    set --
    for mount in "$root"/var/run/nvidia-container-devices/*; do
        case ${mount##*/} in GPU-* | MIG-* | [0-9]*) set -- "$@" "${mount##*/}" ;; esac
    done
    IFS=,
    [ $# != 0 ] || case $NVIDIA_VISIBLE_DEVICES in GPU-* | MIG-* | [0-9]*) set -- $NVIDIA_VISIBLE_DEVICES ;; esac
    if [ "$visible" = "$wanted" ] || [ $# != "$wanted" ]; then
        echo "$CUDA_VISIBLE_DEVICES"
        [ "$visible" -le "$wanted" ]
        exit
    fi
    # Some programs accept only indices.
    table=$(nvidia-smi --query-gpu=uuid,index --format=csv,noheader) || table=
    for id; do
        case $table in *"$id, "*) case $id in GPU-*) id=${table#*"$id, "} id=${id%%[!0-9]*} ;; esac ;; esac
        own=$own,$id
    done
    echo "${own#,}"
)
