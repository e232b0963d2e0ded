# Makes $1/files from the snapshot on stdin, whole or not at all. $2 is a word that no other run uses.
# It runs with the job's rights, in a pod or on one machine. The server has checked the archive.
PATH=$PATH:/usr/bin:/bin
unset TAR_OPTIONS GZIP
draft=$1/draft.$2
trap 'rm -rf "$draft"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -p "$draft/files" && tar -xzmof - -C "$draft/files" || exit
# Or a power cut could leave the next attempt with empty files. An older sync would wait for every disk.
case $(sync --help 2>&1) in *-f*) sync -f "$draft" ;; esac
mv "$draft/files" "$1/" || [ -d "$1/files" ]
