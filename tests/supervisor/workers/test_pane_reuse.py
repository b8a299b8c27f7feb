from tests.support.pane_agent import PROMPT_INSTRUCTION


def test_a_finished_pane_takes_the_next_stage(pane_agent):
    sandbox = pane_agent.sandbox
    pane_agent.set_script("ab12.apply", "write_success")
    pane_agent.open_ready_pane()
    reuse = ("dispatch", "open", "ab12", "hydrate", "--reuse-pane", "apply")
    assert "is running, not done" in sandbox.run_fab(*reuse, code=1).stderr
    pane_agent.run_dispatch_command("deliver")
    assert pane_agent.run_dispatch_command("wait").stdout == "done\n"

    sandbox.run_fab(*reuse, "--server", "other", code=2)
    output = sandbox.get_output(*reuse, stdin="Hydrate.\n")
    assert output == "opened ab12/hydrate (pane %1, reusing ab12/apply)"
    assert "shares its pane" in sandbox.run_fab(*reuse[:3], "ship", *reuse[4:], code=1).stderr
    sandbox.run_fab("dispatch", "deliver", "ab12", "hydrate", env=pane_agent.env)
    assert pane_agent.read_events() == [
        PROMPT_INSTRUCTION,
        PROMPT_INSTRUCTION.replace("apply", "hydrate"),
    ]
    sandbox.write_file(".fab-dispatch/ab12/hydrate-result.yaml", "status: success\n")
    assert sandbox.get_output("dispatch", "wait", "ab12", "hydrate") == "done"
    assert "reaped pane %1" in sandbox.get_output("dispatch", "reap", "ab12", "hydrate")
