# Runs one headless worker and records its exit code, with no fab process alive.
#
# Settings arrive in the environment, so nothing is quoted into a script:
#   FAB_WRAPPER    the attempt's token
#   FAB__BASE      path of the dispatch's files, without their suffixes
#   FAB__COMMAND   the provider's command
#   FAB__TIMEOUT   seconds to the deadline, or empty
#   FAB__INTERVAL  seconds between checks for a stall, or empty
#   FAB__WATCHDOG  a command that is given `timeout` or `stalled`. It writes that word to the
#                  .ended file and ends the worker's tree, or exits 3 if the worker may go on.

token=$FAB_WRAPPER base=$FAB__BASE command=$FAB__COMMAND
timeout=$FAB__TIMEOUT interval=$FAB__INTERVAL watchdog=$FAB__WATCHDOG
unset FAB__BASE FAB__COMMAND FAB__TIMEOUT FAB__INTERVAL FAB__WATCHDOG

# The launcher sends a line once the record is saved. If it died first, the record decides.
read -r _ || grep -qs "$token" "$base.yaml" || exit 0
exec <"$base-prompt.md" >>"$base.log" 2>&1

# `sleep` does not count the time for which the machine is suspended.
run_timer() {
    # A child that has not yet executed `sleep` could lose a TERM.
    trap 'kill -s KILL $! 2>/dev/null; exit' TERM
    while :; do
        sleep "$1" &
        wait $!
        eval "$watchdog $2"
        case $?:$2 in
            0:*) exit ;;
            # The deadline holds even if fab has been uninstalled meanwhile.
            *:timeout) echo 124 >>"$base.exit"; kill -s KILL 0 ;;
        esac
    done
}

timer_pids=
[ -z "$timeout" ] || { run_timer "$timeout" timeout & timer_pids=$!; }
[ -z "$interval" ] || { run_timer "$interval" stalled & timer_pids="$timer_pids $!"; }

unset FAB_WRAPPER
# This shell's own "Terminated" is discarded: a failure is classified by the log's last line.
exec 2>/dev/null
(export FAB_ATTEMPT="$token"; exec sh -c "$command" 2>&1)
code=$?

# A timer that is terminating the tree handles this signal only once it has finished.
[ -z "$timer_pids" ] || kill $timer_pids 2>/dev/null
if [ -s "$base.ended" ]; then
    read -r reason <"$base.ended"
    case $reason in timeout | stalled) wait; code=124 ;; esac
fi
echo "$code" >>"$base.exit"
