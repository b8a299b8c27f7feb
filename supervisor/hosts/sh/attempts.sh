# The lifecycle of an attempt. The first process to link the `claim` file decides it permanently:
# the file names the only runner, or holds `void`, which cancels a launch that is still in transit.

select_attempt() {
    token=$1 attempt=$root/attempts/$1
}

# Sets `result_path` to the prompt's path in the tree if it is not empty, else to FAB_WORKER_RESULT.
find_result() {
    result_path=$attempt/result
    [ -s "$result_path" ] || result_path=$attempt/stored-result
}

write_claim() {
    echo "$*" >"$attempt/claim.$$" && ln "$attempt/claim.$$" "$attempt/claim" 2>/dev/null
    status=$?
    rm -f "$attempt/claim.$$"
    return $status
}

# claim_for_process PID
claim_for_process() {
    identify_machine
    identify_process "$1"
    [ -n "$started" ] && write_claim "$1" "$started" "$boot" "$node"
}

# Sets `state`. The machine must have been identified.
find_state() {
    if ! { read -r pid start claimed_boot claimed_node <"$attempt/claim"; } 2>/dev/null; then
        state=unclaimed
    elif [ "$pid" = void ]; then
        state=void
    elif [ -e "$attempt/over" ]; then
        state=over
    elif identify_process "$pid" && [ "$started $boot" = "$start $claimed_boot" ]; then
        # A program that ignores the hang-up outlives its pane, but the tty does not.
        if [ -L "$attempt/tty" ] && [ ! -e "$attempt/tty" ]; then state=dead; else state=alive; fi
    elif [ "$node" != "$claimed_node" ]; then
        state=elsewhere
    elif [ "$boot" != "$claimed_boot" ]; then
        state=rebooted
    else
        state=dead
    fi
}

# Starts the runner of the attempt, and returns once it has its claim.
spawn_runner() {
    set -- env FAB_WRAPPER="$token" sh "$0" run_attempt "$token"
    if setsid -f true 2>/dev/null; then
        output=$(setsid -f "$@" </dev/null 2>>"$attempt/run.log")
    else
        output=$(set -m 2>/dev/null; nohup "$@" </dev/null 2>>"$attempt/run.log" &)
    fi
    [ "$output" = claimed ] || { release_attempt "$token"; exit_with_error "the launch was cancelled"; }
}

# unset_variables PREFIX: unsets PREFIX_*. Slurm reads them as filters, which would hide fab's jobs.
unset_variables() {
    for name in $(env | awk -F = -v prefix="$1" '$1 ~ "^" prefix "_[A-Z_]+$" { print $1 }'); do
        unset "$name"
    done
}

# submit_job OPTION...: like `spawn_runner`, but Slurm starts the runner, some time later.
submit_job() {
    cd "$attempt" || exit
    printf '#!/bin/sh\nexec env FAB_WRAPPER="$2" sh "$1" run_attempt "$2" job\n' >job.sh
    # These would make sbatch block, start many jobs, or use a cluster that squeue does not query.
    unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_CLUSTERS SBATCH_ERROR
    sbatch --export=ALL "$@" --no-requeue --job-name="fab-$token" --open-mode=append \
        --output=run.log job.sh "$0" "$token"
}

# run_attempt TOKEN [job]: the runner. It writes `over` once the wrapper and all of its
# descendants have exited.
run_attempt() {
    select_attempt "$1"
    if ! claim_for_process $$; then
        # Slurm has started the job twice, and would end the first start together with this one.
        while [ -n "$2" ] && find_state && [ $state = alive ]; do sleep 1; done
        exit 1
    fi
    if [ -n "$2" ]; then
        echo 0 "$(date +%s)" 0 0 >"$attempt/pulse"
    else
        echo claimed
        exec >/dev/null
    fi
    # The settings may hold secrets, so they are kept no longer than needed.
    cd -P "$attempt/folder" && . "$attempt/settings" && rm "$attempt/settings" || exit
    unset OLDPWD
    trap signalled=yes TERM
    echo go | FAB__BASE=$attempt/run FAB__HOST=$0 sh "$lib/wrapper.sh"
    { read -r code <"$attempt/run.exit"; } 2>/dev/null || signalled=yes
    if [ -n "$(list_worker_processes "$token")" ]; then
        find_result
        while [ -z "$signalled" ] && is_open_for_writing "$token" "$result_path"; do sleep_briefly 0.1; done
        terminate_worker "$token" workers
    fi
    # Only Slurm knows why a job was sent a signal.
    if [ -n "$2" ] && { [ -n "$signalled" ] || [ "$code" -gt 128 ]; }; then
        rm -f "$attempt/pulse"
        exit 1
    fi
    : >"$attempt/over"
    for fifo in "$root"/bells/*; do
        [ ! -p "$fifo" ] || echo "$token" 1<>"$fifo"
    done
}

# has_file_writes REFERENCE: succeeds if a file in the working directory is newer than REFERENCE.
has_file_writes() {
    [ -n "$(find . \( -name .git -o -name '.fab-*' \) -prune -o -newer "$1" -print 2>/dev/null | head -n 1)" ]
}

# run_watchdog TOKEN STALL_S INTERVAL_S TIMEOUT_S REASON: see wrapper.sh.
# It also updates the heartbeat in `pulse`.
run_watchdog() {
    select_attempt "$1"
    message="the deadline passed after $4 s"
    if [ "$5" = stalled ]; then
        message="no activity for $2 s" now=$(date +%s) size=$(($(wc -c <"$attempt/run.log")))
        cpu=$(list_worker_processes "$token" | awk '$2 == "worker" { sum += $3 } END { print sum + 0 }')
        read -r active _ last_cpu last_size idle_s <"$attempt/pulse"
        # Below half a percent, CPU time is only timers and keep-alives.
        cpu_used=$((cpu > last_cpu ? cpu - last_cpu : last_cpu - cpu))
        # A reconnect loop is not output; see supervisor/health.py.
        ! tail -n 1 "$attempt/run.log" | grep -qE 'Reconnecting\.\.\.|"subtype": ?"api_retry"' || last_size=$size
        # Idle time is a sum of intervals, so that it excludes a suspend.
        idle_s=$((${idle_s:-0} + $3))
        [ "$size" = "$last_size" ] && [ $cpu_used -le $(($3 / 2 + 2)) ] && [ "$active" != 0 ] &&
            ! has_file_writes "$attempt/pulse" || active=$now idle_s=0
        echo "$active $now $cpu $size $idle_s" >"$attempt/pulse.new" && mv "$attempt/pulse.new" "$attempt/pulse"
        [ "$2" != 0 ] && [ $idle_s -ge "$2" ] || exit 3
    fi
    echo "$5" >>"$attempt/run.ended"
    echo "fab: ending the worker: $message" >>"$attempt/run.log"
    terminate_worker "$token" workers
}

# Prints the token of each attempt as it ends, until the input is closed.
listen_for_exits() {
    identify_machine
    fifo=$root/bells/$node.$$
    rm -f "$fifo"
    mkfifo "$fifo" && exec 3<>"$fifo" || exit
    cat <&3 &
    trap 'kill $!; rm -f "$fifo"' EXIT
    trap exit HUP PIPE TERM
    echo listening
    read -r _
}

# report_attempts queue|files TOKEN...: prints what status_report.py parses. The queue is read
# first, because a job writes its files before it leaves the queue.
report_attempts() {
    if [ "$1" = queue ]; then
        unset_variables SQUEUE
        if jobs=$(squeue -ah -t all -u "$(id -u)" -o 'job %j %T %i %r' 2>&1); then
            printf 'queue\n%s\n' "$jobs"
        else
            echo queue $(printf '%s\n' "${jobs:-squeue failed}" | tail -n 1 | tr -d '*?[')
        fi
    fi
    shift
    identify_machine
    echo "now $(date +%s)"
    for token; do
        select_attempt "$token"
        find_state
        { read -r active heartbeat _ <"$attempt/pulse"; } 2>/dev/null || active= heartbeat=
        [ ! -e "$attempt/tty" ] || active=$(date -r "$attempt/tty" +%s 2>/dev/null) heartbeat=$active
        echo "attempt $token $state ${active:-0} ${heartbeat:-0}"
        find_result
        [ ! -s "$result_path" ] || echo "result $token $(cksum <"$result_path")"
    done
    cd "$root/attempts" && wc -c $(printf '%s/run.log\n' "$@") 2>/dev/null | sed 's/^/log /'
}

# cancel_job TOKEN: keeps the job from starting, or has Slurm end it.
cancel_job() {
    select_attempt "$1"
    mkdir -p "$attempt" && write_claim void
    unset_variables SCANCEL
    scancel -u "$(id -un)" --name="fab-$token"
}

# Makes sure that nothing of the attempt runs, now or later.
stop_attempt() {
    [ ! -e "$attempt/over" ] || return 0
    mkdir -p "$attempt" || exit
    write_claim void || [ -e "$attempt/claim" ] || exit_with_error "cannot write in $attempt; is the disk full?"
    terminate_worker "$token" all
}
