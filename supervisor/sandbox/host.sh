# Runs a worker on a host under bubblewrap: `host.sh COMMAND auto|required ACCESS=PATH...`.
# A relative PATH starts at $HOME. The repository on a host is fab's own, so it is not copied.

command=$1 mode=$2
shift 2
base='--unshare-user --unshare-pid --cap-drop ALL --ro-bind / / --dev /dev --proc /proc'
if ! bwrap $base /bin/sh -c : </dev/null 2>/dev/null; then
    [ "$mode" = required ] || exec sh -c "$command"
    echo "run.sandbox is required, but bubblewrap does not work on this host; install it" >&2
    exit 1
fi

attempt=${FAB_WORKER_RESULT%/*}
tree=$(cd -P "$attempt/tree" && pwd) && mkdir -p "$attempt/tmp" && : >>"$FAB_WORKER_RESULT" || exit
repository=${tree%/*}
mkdir -p "$HOME/.cache" "$HOME/.npm" 2>/dev/null
rule_count=$#
set -- "$@" --bind "$attempt/tmp" /tmp
# What the worker needs from the host's own /tmp stays readable.
old_ifs=$IFS IFS=:
for path in $PATH "$HOME" "$tree"; do
    case $path in /tmp/?*)
        path=${path#/tmp/}
        set -- "$@" --ro-bind-try "/tmp/${path%%/*}" "/tmp/${path%%/*}" ;;
    esac
done
IFS=$old_ifs
for rule in "$@"; do
    [ $((rule_count -= 1)) -ge 0 ] || break
    shift
    path=${rule#*=}
    case $path in /*) ;; *) path=$HOME/$path ;; esac
    [ -e "$path" ] || continue
    # bubblewrap cannot mount on a path that goes through an absolute symlink.
    if [ -d "$path" ]; then
        path=$(cd -P "$path" && pwd) || continue
    elif [ -L "$path" ]; then
        path=$(readlink -f "$path") || exit
    else
        path=$(cd -P "${path%/*}" && pwd)/${path##*/}
    fi
    case $rule in
        write=*) set -- "$@" --bind "$path" "$path" ;;
        read=*) set -- "$@" --ro-bind "$path" "$path" ;;
        *) if [ -d "$path" ]; then set -- "$@" --tmpfs "$path"; else set -- "$@" --dev-bind /dev/null "$path"; fi ;;
    esac
done
for path in "${TMUX_TMPDIR:-/tmp}/tmux-$(id -u)" "$XDG_RUNTIME_DIR"; do
    [ ! -d "$path" ] || set -- "$@" --tmpfs "$path"
done
for path in /dev/nvidia* /dev/dri /dev/kfd; do
    set -- "$@" --dev-bind-try "$path" "$path"
done
for path in "$tree" "$repository/.git/objects" "$repository/.git/worktrees/${tree##*/}" "$FAB_WORKER_RESULT"; do
    set -- "$@" --bind "$path" "$path"
done
unset TMUX TMUX_PANE SSH_AUTH_SOCK
export TMPDIR=/tmp FAB_SANDBOX=bubblewrap
exec bwrap $base "$@" --ro-bind "$tree/.git" "$tree/.git" -- /bin/sh -c "$command"
