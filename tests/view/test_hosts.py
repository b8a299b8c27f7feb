from contextlib import closing

from tests.support.sandbox import wait_until
from tests.support.scripted_agent import ScriptedAgent
from tests.support.sshd import LoopbackHost, LoopbackServer


def test_top_refreshes_a_remote_worker(current_repo, tmp_path):
    def get_row():
        return current_repo.get_json("top")[0]

    with closing(LoopbackServer(tmp_path)) as sshd, LoopbackHost(current_repo, sshd) as host:
        agent = ScriptedAgent(current_repo, hosts={"box": {"ssh": "box"}})
        (current_repo.bin / "scripted").rename(host.bin / "scripted")
        current_repo.add_change(stage="apply")
        current_repo.commit_all()
        agent.set_script("ab12.apply", "wait_barrier go; exit 3")
        current_repo.run_fab("dispatch", "start", "ab12", "apply", "--host", "box")
        host.proxy.disconnect()
        assert {"worker": "scripted@box", "health": "unreachable"}.items() <= get_row().items()
        agent.release_barrier("go")
        host.proxy.restore_traffic()
        wait_until(lambda: get_row()["state"] == "failed")
