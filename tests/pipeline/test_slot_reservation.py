from tests.support.scripted_agent import ScriptedAgent


def test_slot_stays_free_for_the_next_change_of_a_chain(repo):
    agent = ScriptedAgent(repo)
    dependencies = {"aa01": "", "aa02": "aa01", "aa03": "aa02", "bb01": "", "bb02": ""}
    for change_id, dependency in dependencies.items():
        repo.add_change(change_id, extra=f"size: patch\ndepends_on: [{dependency}]\n")
    repo.commit_all()
    log_path = agent.control_directory / "invocations"
    # The second slot stays occupied until the first has been given out again.
    wait_command = f"until [ $(grep -c apply {log_path}) -ge 3 ]; do sleep 0.1; done"
    agent.set_script("bb01.apply", f"{wait_command}; make_edits; write_success")
    repo.run_fab("run", "--all", "--land", "--jobs", "2")
    applies = [line.split()[0] for line in log_path.read_text().splitlines() if "apply" in line]
    assert applies[2] == "aa02"
