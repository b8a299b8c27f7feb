# The entry point on a host: `sh host.sh SUBCOMMAND ARGS`. It needs only POSIX sh and utilities.
#
#   ROOT/lib/HASH/        these scripts, uploaded by fab
#   ROOT/bells/           a FIFO for each fab process that is listening
#   ROOT/attempts/TOKEN/  the claim, the wrapper's files (run.*), and links to the tree and result
#   ROOT/PROJECT/         a repository, with a worktree for each attempt

lib=${0%/*}
root=${0%/lib/*}

exit_with_error() {
    printf '%s\n' "$*" >&2
    exit 1
}

# receive_file FILE BYTES: checks the size, as a lost connection looks like end of input.
receive_file() {
    cat >"$1" && [ $(($(wc -c <"$1"))) = "$2" ] && return
    rm -f "$1"
    exit_with_error "could not store an upload in $root; is the disk full?"
}

# list_missing_programs PROGRAM...: prints those that are missing.
list_missing_programs() {
    for program; do
        command -v -- "$program" >/dev/null 2>&1 || printf '%s\n' "$program"
    done
}

check_logout_risk() {
    [ -d /run/systemd/system ] || return 0
    cat /etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf 2>/dev/null |
        awk -F '[ =]+' -v own_id="$(id -un)" '
            $1 == "KillUserProcesses" { kills = $2 ~ /^(yes|true|on|1)$/ }
            $1 == "KillExcludeUsers" { for (i = 2; i <= NF; i++) if ($i == own_id) excluded = 1 }
            END { if (kills && !excluded && own_id != "root")
                print "systemd would end workers with the connection; set KillExcludeUsers in logind.conf" }'
}

# test_submission OPTION...: fails if Slurm would refuse a job with these options.
test_submission() {
    sbatch --test-only "$@" --wrap=true >/dev/null
}

# run_with_input BYTES DIRECTORY COMMAND...: runs the command only if all of its input arrives.
run_with_input() {
    umask 077
    receive_file "$root/input.$$" "$1"
    exec <"$root/input.$$"
    rm -f "$root/input.$$"
    cd && cd -- "$2" 2>/dev/null || exit_with_error "directory $2 does not exist"
    shift 2
    exec "$@"
}

. "$lib/processes.sh"
. "$lib/attempts.sh"
. "$lib/trees.sh"
. "$lib/panes.sh"

"$@"
