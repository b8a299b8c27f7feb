"""A message to a worker whose stage is then run again."""


def test_retried_hydrate_gets_the_message_again(repo, project, agent):
    failure = "write_result 'status: failure' 'reason: stopped'"
    agent.set_script("ab12.hydrate.1", "wait_barrier forever")
    agent.set_script("ab12.hydrate.2", failure)
    run = project.spawn_run("ab12")
    agent.wait_for_invocation("ab12 hydrate")
    repo.run_fab("message", "ab12", "Keep it short.")
    assert run.wait() != 0
    project.run("ab12")
    assert agent.read_prompt("ab12.hydrate.3").count("Keep it short.") == 1
