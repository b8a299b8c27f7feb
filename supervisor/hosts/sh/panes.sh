# A worker in the host's tmux. Its pane waits until the launcher, having saved the record, makes the
# claim for it.

# Saves this login's environment for the pane, and prints the paths needed to open it.
prepare_pane() {
    (umask 077 && unset OLDPWD PWD TERM TMUX TMUX_PANE && export -p >"$attempt/login") || exit
    printf '%s\n' "$0" "$attempt" "$PWD"
}

# claim_pane TOKEN PID TTY
claim_pane() {
    select_attempt "$1"
    ln -s "$3" "$attempt/tty" && claim_for_process "$2" || exit_with_error "the pane ended as it was opened"
}

# await_claim TOKEN PID: fails if the claim names another process.
await_claim() {
    select_attempt "$1"
    tries=0
    until { read -r pid _ <"$attempt/claim"; } 2>/dev/null; do
        [ -d "$attempt" ] || exit
        if [ $((tries += 1)) -lt 500 ]; then sleep_briefly 0.01; else sleep 5; fi
    done
    [ "$pid" = "$2" ]
}

# put_file TOKEN NAME BYTES: replaces the attempt's `run.log` or `result` by the input. Empty is absent.
put_file() {
    select_attempt "$1"
    receive_file "$attempt/put.$$" "$3"
    target=$attempt/$2
    if [ "$2" = result ]; then
        [ ! -e "$target" ] || : >"$target" || exit
        target=$attempt/stored-result
    fi
    cat "$attempt/put.$$" >"$target" && rm "$attempt/put.$$"
}
