# Functions with which a POSIX shell passes a stop signal, named in `signal`, to a job in a pod or under Slurm.

# Sets `name` and `parent` for a live process.
inspect() {
    read -r stat <"/proc/$1/stat" || return
    name=${stat#*(}
    name=${name%)*}
    set -- ${stat##*) }
    parent=$2
    [ "$1" != Z ] || [ "${18}" -gt 1 ]
}

# Signals each child of process $1 once, and whatever the shells among them run, and adds them to `told`.
# Programs with the name $2 are added, but not signalled.
# The children of any other program are left to it, since a trainer needs its data loaders in order to save.
signal_job() {
    parents=" $1 " found= before=
    until [ "$before" = "$parents" ]; do
        before=$parents
        for pid in /proc/[0-9]*; do
            pid=${pid#/proc/}
            case " $told $found " in *" $pid "*) continue ;; esac
            inspect "$pid" || continue
            case $parents in *" $parent "*) ;; *) continue ;; esac
            case $name in awk | cat | cut | gawk | grep | gzip | logger | mawk | sed | tee | tr | ts)
                [ -p "/proc/$pid/fd/0" ] && continue ;;
            esac
            [ "$name" != "${2-}" ] || { told="$told $pid"; continue; }
            found="$found $pid"
            case $name in bash | zsh | fish | ksh | mksh | csh | tcsh) parents="$parents$pid " ;; esac
            for shell in /bin/sh /bin/bash /bin/dash /bin/zsh; do
                [ "/proc/$pid/exe" -ef $shell ] && parents="$parents$pid "
            done
        done
    done
    told="$told $found"
    [ -z "$found" ] || { kill -s "$signal" $found; kill -s CONT $found; }
}
