# Receiving a tree, and sending back the worker's edits.

# Overrides for the host's git configuration, which could alter or omit files, or reject an update.
git_options='-c core.autocrlf=false -c core.eol=lf -c core.safecrlf=false -c core.ignoreStat=false
    -c core.excludesFile=/dev/null -c core.attributesFile=/dev/null -c core.hooksPath=/dev/null
    -c core.symlinks=true -c core.sparseCheckout=false -c core.splitIndex=false -c core.fsmonitor='

# The repository has no LFS server, so LFS files remain pointers.
run_git() {
    GIT_LFS_SKIP_SMUDGE=1 git $git_options "$@"
}

# list_tips PROJECT FORMAT: the latest commits whose history is here.
list_tips() {
    if [ ! -d "$root/$1" ]; then
        # Under another name first, since several machines may make it at once.
        new=$root/new.$$/$1
        mkdir -p "$new" && chmod 700 "$new" &&
            GIT_DEFAULT_HASH=$2 GIT_DEFAULT_REF_FORMAT=files git init -q --template= "$new" || exit
        mv "$new" "$root/" 2>/dev/null
        rm -rf "${new%/*}"
    fi
    # `start_attempt` writes a worktree's HEAD as a file, which a reftable repository ignores.
    [ ! -d "$root/$1/.git/reftable" ] || run_git -C "$root/$1" refs migrate --ref-format=files >&2 ||
        exit_with_error "$root/$1 uses reftable; delete it when no worker is running there"
    git -C "$root/$1" for-each-ref --sort=-committerdate --count=200 --format='%(objectname)' refs/fab
}

# store_history PROJECT COMMIT SHALLOW...: stores the pack on stdin. SHALLOW commits are parentless.
store_history() {
    cd "$root/$1" || exit
    commit=$2
    shift 2
    for shallow_commit; do
        grep -qs "$shallow_commit" .git/shallow || echo "$shallow_commit" >>.git/shallow
    done
    git index-pack --stdin --fix-thin >/dev/null &&
        { run_git update-ref "refs/fab/$commit" "$commit" || git rev-parse --verify "refs/fab/$commit"; }
}

# unpack_upload BYTES SCRIPT_BYTES: splits stdin into the file `script` and a pack, and unpacks that.
unpack_upload() {
    receive_file "$attempt/upload" "$1"
    tail -c "+$(($2 + 1))" "$attempt/upload" | git unpack-objects -q || exit
    head -c "$2" "$attempt/upload" >"$attempt/script" && rm "$attempt/upload" || exit
}

# Runs the script in the worker's directory. It writes the prompt, the settings and the like.
run_setup_script() {
    cd -P "$attempt/folder" && (umask 077 && set -e && . "$attempt/script") || exit
    rm "$attempt/script"
}

# start_attempt TOKEN PROJECT NAME PREFIX RESULT HEAD TREE BYTES SCRIPT_BYTES COMMAND...
start_attempt() {
    select_attempt "$1"
    tree=$root/$2/$3 admin=$root/$2/.git/worktrees/$3
    mkdir "$attempt" && cd "$root/$2" || exit_with_error "the launch was cancelled"
    unpack_upload "$8" "$9"
    ln -s "$tree" "$attempt/tree" && ln -s "$tree/$4" "$attempt/folder" &&
        ln -s "$tree/$4$5" "$attempt/result" && echo 0 0 0 0 >"$attempt/pulse" || exit
    # `git worktree add` fails when it meets another that is half made.
    mkdir -p "$tree/$4" "$attempt/$3" "${admin%/*}" &&
        printf 'gitdir: %s\n' "$admin" >"$tree/.git" && echo ../.. >"$attempt/$3/commondir" &&
        printf '%s\n' "$tree/.git" >"$attempt/$3/gitdir" && echo "$6" >"$attempt/$3/HEAD" &&
        mv "$attempt/$3" "$admin" && run_git -C "$tree" read-tree --reset -u "$7" &&
        cp -p "$admin/index" "$attempt/index" || exit
    run_setup_script
    shift 9
    "$@"
}

# Runs git in the tree with a private index, which the worker's git commands do not affect.
run_private_git() {
    (export GIT_INDEX_FILE="$index" && run_git --git-dir=../.git --work-tree=. "$@")
}

# refresh_tree TOKEN HEAD TREE BYTES SCRIPT_BYTES: resets an idle worker's tree to TREE.
refresh_tree() {
    select_attempt "$1"
    index=$attempt/index
    cd -P "$attempt/tree" || exit
    unpack_upload "$4" "$5"
    run_private_git add -A && run_private_git read-tree --reset -u "$3" && run_git read-tree "$3" || exit
    [ -z "$2" ] || run_git update-ref --no-deref HEAD "$2" || exit
    run_setup_script
}

# list_ignored_sources PATTERN: prints the ignored files whose paths match PATTERN, except those in
# the directories of tools, dependencies and build outputs. The last kind is named on stderr.
list_ignored_sources() {
    run_private_git -c core.quotePath=false ls-files -t -c -o | awk -v source_pattern="$1" '
        function get_parent(path) { sub("[^/]*/?$", "", path); return path }
        # Returns the outermost directory of `path` that has no tracked file, or else `path`.
        function get_ignored_root(path) {
            while (!(get_parent(path) in tracked)) path = get_parent(path)
            return path
        }
        function has_ancestor_in(path, directories) {
            while ((path = get_parent(path)) != "") if (path in directories) return 1
            return 0
        }
        BEGIN { tracked[""]; packages[""] }
        {
            path = substr($0, 3)
            gsub("^\"|\"$", "", path)
            parent = get_parent(path)
            if ($1 != "?") {
                if (path ~ "(^|/)(package.json|pyproject.toml|setup.py|go.mod|pom.xml|build.gradle.*|composer.json|CMakeLists.txt)$|[.]csproj$")
                    packages[parent]
                for (; !(parent in tracked); parent = get_parent(parent)) tracked[parent]
            } else if (path ~ "/(CACHEDIR.TAG|pyvenv.cfg|CMakeCache.txt)$") {
                artifacts[parent]
            } else if (path ~ source_pattern && path !~ "(^|/)([.]fab-|([.][^/]*|node_modules|htmlcov|[^/]*[.]egg-info)/)") {
                candidates[substr($0, 3)] = path
            }
        }
        END {
            for (entry in candidates)
                if (!has_ancestor_in(candidates[entry], artifacts))
                    file_counts[roots[entry] = get_ignored_root(candidates[entry])]++
            # `build/` is an output beside a manifest, and may be a source package elsewhere.
            for (root in file_counts)
                if (file_counts[root] > 200 || (get_parent(root) in packages &&
                    root ~ "(^|/)(_?build|dist|out|obj|target|vendor|deps|coverage|_?site|venv)/$")) {
                    skipped[root]
                    print "fab: the ignored directory " root " is build output or dependencies, and is not downloaded" | "cat >&2"
                }
            for (entry in roots) if (!(roots[entry] in skipped)) print entry
        }'
}

# snapshot_tree SOURCE_PATTERN: sets `work` to the tree as it is, with its ignored source files, and
# sets `untransferable` if that omits some edits.
snapshot_tree() {
    cp -p "$attempt/index" "$index" || exit
    run_private_git add -A --ignore-errors 2>/dev/null || untransferable=yes
    sources=$(list_ignored_sources "$1" 2>"$output_directory/skipped") || exit
    [ -z "$sources" ] ||
        printf '%s\n' "$sources" | run_private_git update-index --add --remove --stdin 2>/dev/null ||
        untransferable=yes
    work=$(run_private_git write-tree) || exit
    [ -f .gitmodules ] || return 0
    edits=$(git config -f .gitmodules --get-regexp '\.path$' | while read -r _ path; do
        if [ -e "$path/.git" ]; then git -C "$path" status --porcelain; else ls -A "$path"; fi
    done 2>/dev/null)
    [ -z "$edits" ] || untransferable=yes
}

# collect_output TOKEN log|work|last LOG_BYTES BASE SOURCE_PATTERN: prints the header for
# collected_output.py, the log from that offset, the result, and a pack of the tree's objects that
# BASE does not have.
collect_output() {
    select_attempt "$1"
    from=$3 work=- code=- ended=- found=no untransferable=no
    [ "$2" != last ] || stop_attempt
    output_directory=$attempt/output.$$ index=$attempt/output.$$/index
    mkdir "$output_directory" && : >"$output_directory/result" && : >>"$attempt/run.log" || exit
    trap 'rm -rf "$output_directory"' EXIT
    trap 'exit 1' HUP PIPE
    [ "$from" = 0 ] || [ $(($(wc -c <"$attempt/run.log"))) -ge "$from" ] || from=0
    find_result
    if [ "$2" != log ] && read -r pid _ <"$attempt/claim" && [ "$pid" != void ] &&
        [ -d "$attempt/tree" ] && { [ "$2" = last ] || ! is_open_for_writing "$token" "$result_path"; }
    then
        [ ! -f "$result_path" ] || cat "$result_path" >"$output_directory/result" || exit
        [ ! -s "$attempt/run.exit" ] || read -r code <"$attempt/run.exit"
        [ ! -s "$attempt/run.ended" ] || read -r ended <"$attempt/run.ended"
        cd -P "$attempt/tree" && snapshot_tree "$5" || exit
        [ "$2" != last ] || cat "$output_directory/skipped" >>"$attempt/run.log"
    fi
    tail -c "+$((from + 1))" "$attempt/run.log" >"$output_directory/log" || exit
    set -- "$4" $(cd "$output_directory" && wc -c log result)
    echo "$work $code $ended $found $untransferable $from $2 $4"
    cat "$output_directory/log" "$output_directory/result" || exit
    [ "$work" = - ] || [ "$work" = "$1" ] ||
        printf '%s\n^%s\n' "$work" "$1" | run_private_git pack-objects -q --revs --stdout
}

# release_attempt TOKEN: removes a collected attempt. A `void` claim is kept, because its launch may
# still arrive.
release_attempt() {
    select_attempt "$1"
    tree=$(cd -P "$attempt/tree" 2>/dev/null && pwd)
    if read -r pid _ <"$attempt/claim" && [ "$pid" = void ]; then
        rm -f "$attempt"/run* "$attempt/settings" "$attempt/login" "$attempt/index"
    else
        mv "$attempt" "$attempt.released"
    fi
    {
        rm -rf "$attempt.released"
        case $tree in *-"$token") ;; *) exit ;; esac
        # Some build tools leave directories read-only.
        rm -rf "$tree" || { chmod -R u+w "$tree" && rm -rf "$tree"; }
        cd "${tree%/*}" && rm -rf ".git/worktrees/${tree##*/}" && git gc --auto --quiet
    } </dev/null >/dev/null 2>&1 &
}
