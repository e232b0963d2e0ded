# What a job with a terminal runs, on one machine or in a pod. It needs only a POSIX shell and a few utilities.
# Arguments: where it runs (machine, pod, or bare-pod if nothing there is kept), the stop signal, then the command.
#
# A command that is just a shell gets hooks, after its own rc files. They save its state at every prompt, so that
# even a SIGKILL loses no more than the last line, and restore it in the next attempt. Any other runs as it is.
# They also make it exit with 0, since leaving a shell is no failure, whatever its last command did.
# Our variables begin with _fairgpu_ and are never exported.

_fairgpu_place=$1 _fairgpu_signal=$2
shift 2
_fairgpu_state=$FAIRGPU_CHECKPOINT_DIR/.shell

[ $# = 1 ] || exec "$@"
case ${1##*/} in
    bash | zsh | sh | dash | ash | ksh | mksh | fish | csh | tcsh) ;;
    *) exec "$@" ;;
esac
# An image need not have the submitter's shell.
for _fairgpu_shell in "$1" "${1##*/}" bash /bin/sh; do
    command -v "$_fairgpu_shell" >/dev/null && break
done

note() {
    printf '\033[36mfairgpu: %s\033[0m\n' "$*"
}

quoted() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

# The hooks that every shell shares. They run in bash, zsh and sh alike.
hooks() {
    echo "_fairgpu_state=$(quoted "$_fairgpu_state")"
    # The stop signal is for the shell's programs. A trap, unlike ignoring it, is not inherited by them.
    case $_fairgpu_signal in TERM | INT | QUIT | KILL) ;; *) echo "trap : $_fairgpu_signal" ;; esac
    cat <<'END'
_fairgpu_save() (
    { export -p >|"$_fairgpu_state/draft" && command -p mv -f "$_fairgpu_state/draft" "$_fairgpu_state/variables"
      printf %s "$PWD" >|"$_fairgpu_state/folder"; } 2>/dev/null
    return 0
)
if [ -s "$_fairgpu_state/variables" ]; then
    _fairgpu_saved=$(command -p cat "$_fairgpu_state/variables")
    _fairgpu_own=
    for _fairgpu_name in $(command -p awk 'BEGIN { for (n in ENVIRON) if (n ~ /^[A-Za-z][A-Za-z0-9_]*$/) print n }'); do
        case $_fairgpu_name in
            FAIRGPU_* | CUDA_VISIBLE_DEVICES | NVIDIA_VISIBLE_DEVICES | MASTER_* | PET_* | NODE_RANK | \
                TORCH_ELASTIC_SHUTDOWN_TIMEOUT | KUBERNETES_* | HOSTNAME | PWD | SHLVL)
                eval "_fairgpu_own_$_fairgpu_name=\$$_fairgpu_name"
                _fairgpu_own="$_fairgpu_own $_fairgpu_name=\"\$_fairgpu_own_$_fairgpu_name\"" ;;
            *) case $_fairgpu_saved in
                *" $_fairgpu_name="* | *" $_fairgpu_name "*) ;;
                *) unset "$_fairgpu_name" ;;
            esac ;;
        esac
    done
    eval "$_fairgpu_saved" 2>/dev/null
    eval "export $_fairgpu_own"
    unset _fairgpu_saved _fairgpu_own _fairgpu_name
fi
if [ -s "$_fairgpu_state/folder" ] && ! \cd "$(command -p cat "$_fairgpu_state/folder")" 2>/dev/null; then
    echo "fairgpu: the folder $(command -p cat "$_fairgpu_state/folder") no longer exists."
fi
END
}

start_bash() {
    {
        echo '[ ! -r ~/.bashrc ] || . ~/.bashrc'
        hooks
        cat <<'END'
_fairgpu_leave() {
    eval "${3-}" # the user's own trap
    exit 0
}
trap "_fairgpu_leave $(trap -p EXIT)" EXIT
_fairgpu_history() {
    builtin history -w "$_fairgpu_state/history" 2>/dev/null
}
# Not in this file, since bash reads the user's own history after it.
_fairgpu_prompt() {
    local status=$?
    if [[ -z ${_fairgpu_begun-} && -s $_fairgpu_state/history ]]; then
        builtin history -c
        builtin history -r "$_fairgpu_state/history"
    fi
    _fairgpu_begun=1
    _fairgpu_save
    (_fairgpu_history)
    return $status
}
PS0=${PS0-}
PS0=${PS0//'$(_fairgpu_history 2>&-)'/}'$(_fairgpu_history 2>&-)'
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
    PROMPT_COMMAND[100]=_fairgpu_prompt # beyond the reach of a later PROMPT_COMMAND=...
else
    PROMPT_COMMAND=${PROMPT_COMMAND-}$'\n_fairgpu_prompt'
    export -n PROMPT_COMMAND
fi
END
    } >"$_fairgpu_state/rc"
    exec "$_fairgpu_shell" --rcfile "$_fairgpu_state/rc" -i
}

# zsh reads its rc files from ZDOTDIR, which the user's .zshenv may move.
start_zsh() {
    {
        if [ -n "${ZDOTDIR+set}" ]; then echo "ZDOTDIR=$(quoted "$ZDOTDIR")"; else echo 'unset ZDOTDIR'; fi
        echo '[[ ! -r ${ZDOTDIR:-$HOME}/.zshenv ]] || . ${ZDOTDIR:-$HOME}/.zshenv'
        echo '_fairgpu_zdotdir=${ZDOTDIR-}'
        echo "ZDOTDIR=$(quoted "$_fairgpu_state")"
    } >"$_fairgpu_state/.zshenv"
    {
        echo 'if [[ -n $_fairgpu_zdotdir ]]; then ZDOTDIR=$_fairgpu_zdotdir; else unset ZDOTDIR; fi'
        echo '[[ ! -r ${ZDOTDIR:-$HOME}/.zshrc ]] || . ${ZDOTDIR:-$HOME}/.zshrc'
        hooks
        cat <<'END'
_fairgpu_history() {
    [[ $1 == ' '* ]] || print -rN -- $1 2>/dev/null >>|$_fairgpu_state/history
}
_fairgpu_recall() {
    emulate -L zsh
    local line
    precmd_functions=(${precmd_functions:#_fairgpu_recall})
    [[ ! -s $_fairgpu_state/history ]] || for line in ${(0)"$(<$_fairgpu_state/history)"}; print -rs -- $line
}
_fairgpu_leave() {
    exit 0
}
zshexit_functions+=(_fairgpu_leave)
precmd_functions+=(_fairgpu_recall _fairgpu_save)
preexec_functions+=(_fairgpu_history)
END
    } >"$_fairgpu_state/.zshrc"
    ZDOTDIR=$_fairgpu_state exec "$_fairgpu_shell" -i
}

# These have no hook but the prompt itself.
start_sh() {
    {
        echo "trap 'exit 0' EXIT"
        if [ -n "${ENV-}" ]; then echo "ENV=$(quoted "$ENV"); [ ! -r \"\$ENV\" ] || . \"\$ENV\""; else echo 'unset ENV'; fi
        hooks
        echo 'case $PS1 in *_fairgpu_save*) ;; *) PS1='\''$(_fairgpu_save 2>&-)'\''$PS1 ;; esac'
    } >"$_fairgpu_state/rc"
    ENV=$_fairgpu_state/rc HISTFILE=$_fairgpu_state/history exec "$_fairgpu_shell" -i
}

start_other() {
    [ ! -s "$_fairgpu_state/folder" ] || cd "$(cat "$_fairgpu_state/folder")"
    exec "$_fairgpu_shell" -i
}

# Sets `parent`, and `prompt` if it is an interactive shell, for a live process.
inspect() {
    read -r stat <"/proc/$1/stat" || return
    name=${stat#*(}
    name=${name%)*}
    set -- ${stat##*) }
    parent=$2 prompt=
    case $name in *sh) [ $((${31} >> 21 & 1)) = 0 ] || prompt=1 ;; esac # only those ignore SIGTTOU
    [ "$1" != Z ]
}

# Sets `programs` to what the shell runs, looking through shells that were started in it.
find_programs() {
    shells=" $$ " before=
    until [ "$before" = "$shells" ]; do
        before=$shells programs=
        for pid in /proc/[0-9]*; do
            pid=${pid#/proc/}
            case "$shells$self " in *" $pid "*) continue ;; esac
            inspect "$pid" || continue
            case $shells in *" $parent "*) ;; *) continue ;; esac
            if [ "$prompt" ]; then shells="$shells$pid "; else programs="$programs $pid"; fi
        done
    done
}

# An interactive shell ignores the stop signal, which its programs get. So hang it up once they have gone.
# That signal also cuts the long sleep short, and comes as well when the shell exits.
see_out() {
    trap '' HUP INT QUIT TSTP TTIN TTOU USR1 USR2
    trap : "$_fairgpu_signal"
    read -r self _ </proc/self/stat
    until [ -e "$FAIRGPU_NOTICE_FILE" ]; do
        if ! inspect $$; then # it ended by itself, and its variables may be secret
            trap '' "$_fairgpu_signal"
            exec rm -rf "$_fairgpu_state"
        fi
        sleep 1
    done
    # After `cd x && train` there may never be another prompt.
    [ "/proc/$$/cwd" -ef "$(cat "$_fairgpu_state/folder")" ] ||
        (cd -P "/proc/$$/cwd" && printf %s "$PWD" >"$_fairgpu_state/folder")
    find_programs
    for pid in $programs; do
        while inspect "$pid"; do sleep 0.1; done
    done
    sleep 0.2 # for the prompt to save
    inspect $$ && kill -s HUP $shells
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        inspect $$ || exit
        sleep 0.1
    done
    kill -s KILL $shells
}

if [ "$_fairgpu_place" != machine ]; then
    # Of a container only this folder is kept. A snapshot has brought us to a folder of its own.
    [ "$_fairgpu_place" = bare-pod ] || case $PWD in /fairgpu/*) ;; *) cd "$FAIRGPU_CHECKPOINT_DIR" ;; esac
    # The kubelet holds back an unfinished line, so the first prompt waits a moment for someone to see it.
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        case $(stty size 2>/dev/null) in '' | '0 0') sleep 0.2 ;; *) break ;; esac
    done
fi
if [ "$_fairgpu_place" = bare-pod ]; then
    note "This cluster has no volume for checkpoints: a preemption loses this shell's files, variables and history."
elif [ -s "$_fairgpu_state/folder" ]; then
    note "Your shell is back. GPU memory and running programs did not survive: start them again."
fi
[ "${_fairgpu_shell##*/}" = "${1##*/}" ] || note "There is no ${1##*/} here, so this is ${_fairgpu_shell##*/}."
(umask 077 && mkdir -p "$_fairgpu_state") || exec "$_fairgpu_shell" -i

see_out </dev/null >/dev/null 2>&1 &
case ${_fairgpu_shell##*/} in
    bash) start_bash ;;
    zsh) start_zsh ;;
    fish | csh | tcsh) start_other ;;
    *) start_sh ;;
esac
