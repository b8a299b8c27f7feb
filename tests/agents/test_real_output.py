"""The real CLIs still print what fab reads. FAB_TEST_RECORD=1 saves it as the offline fixtures."""

import json
import os
import re
import time

import pytest

from tests.support.real_agents import HEADLESS_COMMANDS, RealAgents
from tests.support.real_agents_cases import CASES, RECORDED_OUTPUT_PATH, assert_case_output

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("case", CASES, ids=str)
def test_real_cli_output_is_parsed(repo, case):
    now_s = int(time.time())
    with RealAgents(repo, subscription=case.reply.startswith("plan")) as agents:
        agents.model.script = case.build_script(now_s)
        command = f"exec {HEADLESS_COMMANDS[case.cli]} {case.flags} 2>&1"
        process = repo.run(
            "sh", "-c", command, stdin="Handle 429.", code=None, env={"TZ": "EST5EDT"}
        )
    assert (process.returncode == 0) == (case.reply == "ok"), process.stdout
    assert_case_output(case, process.stdout, now_s)
    if os.environ.get("FAB_TEST_RECORD"):
        # Stack frames name this machine's paths, and the first event lists a CLI's every feature.
        output = re.sub(
            r'(?m)^(    at .*|\{"type":"system","subtype":"init".*)\n', "", process.stdout
        )
        saved = (
            json.loads(RECORDED_OUTPUT_PATH.read_text()) if RECORDED_OUTPUT_PATH.exists() else {}
        )
        saved[str(case)] = {"now_s": now_s, "output": output.replace(str(repo.base), "/sandbox")}
        RECORDED_OUTPUT_PATH.write_text(
            json.dumps(saved, indent=1, ensure_ascii=False, sort_keys=True) + "\n"
        )
