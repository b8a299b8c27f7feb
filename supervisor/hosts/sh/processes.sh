# Identifying, listing and terminating a worker's processes, like supervisor/system/processes.py.

# Sets `node` and `boot`.
identify_machine() {
    if [ -r /proc/sys/kernel/random/boot_id ]; then
        read -r node </proc/sys/kernel/hostname
        read -r boot </proc/sys/kernel/random/boot_id
    else
        node=$(uname -n)
        boot=$({ sysctl -n kern.bootsessionuuid || get_start_time 1; } 2>/dev/null | tr -d ' ')
    fi
}

get_start_time() {
    TZ=UTC LC_ALL=C ps -o state= -o lstart= -p "$1" | awk '$1 !~ /^Z/ { print $3 $4 $5 $6 }'
}

# identify_process PID: sets `started`, which is empty if the process is gone. On Linux it forks nothing.
identify_process() {
    started=
    if [ ! -r /proc/self/stat ]; then
        started=$(get_start_time "$1")
    elif { read -r stat <"/proc/$1/stat"; } 2>/dev/null; then
        set -- ${stat##*) }
        [ "$1" = Z ] || started=${20}
    fi
}

# list_processes TOKEN: prints "PID PARENT GROUP START CENTISECONDS" for each process, and
# "PID VARIABLE" for each that has the token in its environment.
list_processes() {
    if [ -r /proc/self/stat ]; then
        cat /proc/[0-9]*/stat 2>/dev/null |
            awk '{ pid = $1; sub(/.*\) /, "") } $1 != "Z" { print pid, $2, $4, $20, $12+$13+$14+$15 }'
        grep -saoHE "FAB_(ATTEMPT|WRAPPER)=$1" /proc/[0-9]*/environ | awk -F '[/:=]' '{ print $3, $5 }'
    else
        ps axeww -o pid= -o ppid= -o pgid= -o state= -o time= -o command= | awk -v token="$1" '
            $4 ~ /^Z/ { next }
            { cpu = 0; n = split($5, part, ":"); for (i = 1; i <= n; i++) cpu = cpu * 60 + part[i] }
            { print $1, $2, $3, 0, int(cpu * 100) }
            index($0, "FAB_WRAPPER=" token) { print $1, "FAB_WRAPPER" }
            index($0, "FAB_ATTEMPT=" token) { print $1, "FAB_ATTEMPT" }'
    fi
}

# list_worker_processes TOKEN [KNOWN]: prints "PID:START worker|wrapper CENTISECONDS" for the
# processes that have the token or are KNOWN, their sessions and their descendants, except this
# script and its children. In a session whose leader has exited, older processes such as slurmstepd
# are not the worker's.
list_worker_processes() {
    list_processes "$1" | awk -v known=" ${2-} " -v own_id=$$ '
        NF == 5 { parent[$1] = $2; group[$1] = $3; start[$1] = $4; id[$1] = $1 ":" $4; cpu[$1] = $5 }
        NF == 2 && marker[$1] != "FAB_ATTEMPT" { marker[$1] = $2 }
        function is_descendant(pid, roots,    depth) {
            for (; pid in parent && depth++ < 1000; pid = parent[pid]) if (pid in roots) return 1
        }
        END {
            self[own_id]
            for (pid in id) if (marker[pid] != "" || index(known, " " id[pid] " ")) member[pid]
            for (pid in member) {
                session = group[pid]
                if (!session || (session in id && !(session in member))) continue
                if (!(session in since) || start[pid] < since[session]) since[session] = start[pid]
            }
            for (pid in id) if (group[pid] in since && (group[pid] in member || !start[pid] ||
                start[pid] > since[group[pid]])) member[pid]
            for (pid in id) if (is_descendant(pid, member) && !is_descendant(pid, self))
                print id[pid], (marker[pid] == "FAB_WRAPPER" ? "wrapper" : "worker"), cpu[pid]
        }'
}

sleep_briefly() {
    sleep "$1" 2>/dev/null || sleep 1
}

# terminate_worker TOKEN workers|all: sends TERM, then KILL after 4 s. Sets `found` if there were any
# processes. Wrappers are killed first, so that none records its worker's death as an exit.
terminate_worker() {
    token=$1 wrappers=$2 known= started_at=
    while :; do
        wrapper_pids= new_pids= remaining_pids=
        set -- $(list_worker_processes "$token" "$known")
        while [ $# -gt 0 ]; do
            case $2:$wrappers in
                wrapper:workers) ;;
                wrapper:all) wrapper_pids="$wrapper_pids ${1%:*}" known="$known $1" ;;
                *) remaining_pids="$remaining_pids ${1%:*}"
                    case " $known " in *" $1 "*) ;; *) new_pids="$new_pids ${1%:*}" known="$known $1" ;; esac ;;
            esac
            shift 3
        done
        [ -n "$wrapper_pids$remaining_pids" ] || return 0
        found=yes now=$(date +%s)
        elapsed_s=$((now - ${started_at:=$now}))
        [ $elapsed_s -lt 20 ] || exit_with_error "process$remaining_pids will not end; it may be stuck on I/O or another user's"
        {
            [ -z "$wrapper_pids" ] || kill -s KILL $wrapper_pids
            [ -z "$new_pids" ] || { kill -s TERM $new_pids; kill -s CONT $new_pids; }
            [ $elapsed_s -lt 4 ] || kill -s KILL $remaining_pids
        } 2>/dev/null
        if [ -n "$new_pids" ]; then sleep_briefly 0.01; else sleep_briefly 0.1; fi
    done
}

# is_open_for_writing TOKEN FILE: succeeds if a process of the worker is writing FILE.
is_open_for_writing() {
    [ -s "$2" ] || return 1
    for pid in $(list_worker_processes "$1" | awk -F '[: ]' '$3 == "worker" { print $1 }'); do
        for fd in /proc/"$pid"/fd/*; do
            [ "$fd" -ef "$2" ] && case $(ls -ld "$fd" 2>/dev/null) in l?w*) return 0 ;; esac
        done
    done
    return 1
}
