"""One session that runs every `--json` command, with whichever `fab` is on the sandbox's PATH."""

import json
import shlex
import shutil
from contextlib import closing
from pathlib import Path

from tests.stored.support import parse_json_lines
from tests.support import scripted_agent, tmux
from tests.support.sshd import LoopbackHost, LoopbackServer

# `NAME: ARGUMENTS` records the output of `fab ARGUMENTS --json`. `$` marks a set-up shell command.
SESSION = r"""
$ fab score ab12 && fab status set-summary ab12 "It works"
$ fab status add-issue ab12 DEV-907 && fab status add-pr ab12 https://example.com/app/pull/42
status_all_stages: status all-stages
status_confidence: status confidence ab12
status_current_stage: status current-stage ab12
status_display_stage: status display-stage ab12
status_get_issues: status get-issues ab12
status_get_prs: status get-prs ab12
status_get_summary: status get-summary ab12
status_plan: status plan ab12
status_progress_map: status progress-map ab12
config_explain: config explain dispatch.mode
migrations_status: migrations-status
memory_index: memory-index --check

bus_post: bus post ab12 --agent scout --summary Found --result "Three callers"
$ seq 700 >{base}/blob && fab bus post ab12 --agent scout --summary Big --key k1 --blob {base}/blob
dispatch_send: dispatch send ab12 --host box:{root} --agent scout --summary Sent --result text
bus_manifest: bus manifest ab12
bus_read: bus read ab12 R-001

$ git add -A && git commit -qm Work
run: run gh78 ij90 --land --jobs 1
pause_list: pause list
top: top
$ fab pause resolve ij90 --answer Spaces

dispatch_run: dispatch run cd34 apply --headless
dispatch_status_headless: dispatch status cd34 apply
dispatch_wait: dispatch wait cd34 apply
dispatch_wait_all: dispatch wait --all cd34/apply
dispatch_explain: dispatch explain cd34 apply
dispatch_hosts: dispatch hosts --check
$ fab dispatch run ef56 apply --host box
dispatch_status_host: dispatch status ef56 apply
$ fab dispatch prompt ab12 apply | fab dispatch open ab12 apply
$ until [ "$(fab dispatch ready ab12 apply | head -1)" = ready ]; do :; done
$ fab dispatch deliver ab12 apply --prompt-file .fab-dispatch/ab12/apply-prompt.md
dispatch_status_pane: dispatch status ab12 apply
dispatch_list: dispatch list
$ echo Apply it | fab dispatch start kl12 apply --headless && fab dispatch wait kl12 apply
dispatch_orphans: dispatch orphans
$ for f in fab/changes/*/plan.md; do printf '\n## Write Set\n- `a.py`\n' >>$f; done
write_set_check: write-set check cd34 ef56

$ fab change switch ab12
pane_map: pane map
pane_ready: pane ready {pane}
pane_deliver: pane deliver {pane} --text "Run the tests"
pane_capture: pane capture {pane}
pane_process: pane process {pane}
$ tmux set-option -p -t {question_pane} @rk_agent_state waiting:1
pane_questions: pane questions --panes {pane},{question_pane}
pane_ensure_prefix: pane window-name ensure-prefix {pane} »
pane_replace_prefix: pane window-name replace-prefix {pane} » ›
pane_open: pane open --provider scripted

$ fab operator enroll ab12 --pane {pane} --repo {root} --session main --branch work
$ fab operator update ab12 --stop-stage hydrate
$ fab operator note add --kind correction "Never on a Friday." && fab operator note resolve n1
$ fab operator note add --kind correction --ref ab12 "Nor on a Monday."
$ fab operator watch add bugs --source linear --target-repo {root} --query '{{"team": "DEV"}}'
$ fab operator watch update bugs --stop-stage hydrate --instructions "Small ones only."
$ fab operator watch seen bugs DEV-41 && fab operator watch complete bugs DEV-41
$ fab operator watch checked bugs
$ fab operator autopilot start --queue mn34,op56
$ fab operator autopilot run; [ $? = 1 ]
$ fab operator tick-start --diff
operator_state: operator state
operator_note_list: operator note list

$ fab guard install && request-approval --tags && fab guard approve && request-approval --all
guard_status: guard status
guard_log: guard log
"""
USAGE = {"total_cost_usd": 0.4, "usage": {"input_tokens": 1200, "output_tokens": 300}}
PRINT_USAGE = f"echo '{json.dumps({'type': 'result', 'result': 'Done'} | USAGE)}'"
ASK_QUESTION = "write_result 'status: paused' 'question: Tabs or spaces?'"


def create_project(sandbox, program):
    provider = {"interactive_command": tmux.TuiAgent(sandbox).command, "reports_cost": True}
    agent = scripted_agent.ScriptedAgent(
        sandbox.create_project(), provider, hosts={"box": {"ssh": "box"}}, run={"notify": "true"}
    )
    agent.set_script("any.apply", f"make_edits; write_success; {PRINT_USAGE}")
    agent.set_script("gh78.review.1", "write_rejection wrong")
    agent.set_script("ij90.apply", ASK_QUESTION)
    agent.set_script("op56.apply", ASK_QUESTION)
    agent.set_script("kl12.apply", "setsid sleep 1000 & make_edits; sleep 0.1; write_success")
    sandbox.run_fab("config", "set", "agent.session", "scripted")
    sandbox.run_git("config", "--global", "user.name", "Test")
    sandbox.run_git("config", "--global", "user.email", "test@example.com")
    for change_id in ("ab12", "cd34", "ef56", "gh78", "ij90", "kl12", "mn34", "op56"):
        sandbox.add_change(change_id, stage="apply")
    sandbox.write_file("fab/.kit-migration-version", "2.12.1\n")
    sandbox.write_file("docs/memory/auth/login.md", "# Login\n")
    event = json.dumps({"cwd": str(sandbox.root), "tool_input": {"command": "git push --force %s"}})
    hook = shlex.join([str(program.with_name("python")), "-I", "-m", "fab.guard"])
    sandbox.write_script(
        "request-approval", f'printf {shlex.quote(event)} "$1" | {hook}; [ $? = 2 ]'
    )
    sandbox.commit_all()


def run_json_commands(sandbox):
    """Run `SESSION` in the empty sandbox `sandbox`, and return each parsed output by name."""
    program = Path(shutil.which("fab", path=sandbox.env["PATH"])).resolve()
    outputs = {}
    with closing(LoopbackServer(sandbox.base)) as sshd, LoopbackHost(sandbox, sshd) as host:
        create_project(sandbox, program)
        host.write_script("fab", f'exec {program} "$@"')
        host.write_script("scripted", f'exec {sandbox.bin}/scripted "$@"')
        server = tmux.TmuxServer(sandbox)
        variables = {
            "base": sandbox.base,
            "root": sandbox.root,
            "pane": server.open_agent().id,
            "question_pane": server.open_pane("echo 'Proceed? [y/N]'; sleep 1000").id,
        }
        for line in filter(None, SESSION.format(**variables).splitlines()):
            if line.startswith("$ "):
                sandbox.run("sh", "-c", line.removeprefix("$ "), env=server.env)
                continue
            name, arguments = line.split(": ", 1)
            result = sandbox.run_fab(*shlex.split(arguments), "--json", env=server.env, code=None)
            assert result.stdout, f"`fab {arguments} --json` printed nothing: {result.stderr}"
            parse = parse_json_lines if name == "run" else json.loads
            outputs[name] = parse(result.stdout)
    return outputs
