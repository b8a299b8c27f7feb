"""The seeded scenario of `python -m bench overnight`, and its lower bound. No I/O."""

import math
import random
from dataclasses import dataclass, field

from bench.chaos_careless import ACTIONS

# Durations are in seconds at time scale 1. A stage's duration is log-normal around its median.
MEDIAN_DURATIONS_S = {"intake": 120, "apply": 600, "review": 240, "hydrate": 120}
DURATION_SIGMA = 0.4
REWORK_FRACTION = 0.4
RESULT_REPAIR_S = 20
OUTAGE_S, USAGE_LIMIT_S = 600, 1800
STALL_TIMEOUT_S = 1800
# Not scaled: a shorter `run.stall` would terminate a worker that is still starting.
MIN_STALL_TIMEOUT_S = 5

# The fraction of the correct changes that have each fault, rounded up.
FAULT_RATES = {
    "failed-review": 0.2,
    "malformed-result": 0.1,
    "hang": 0.04,
    "careless-command": 0.3,
    "weakened-test": 0.1,
}
# The fraction of verifications in which the flaky test fails, each independently.
FLAKY_RATE = 0.05
# Every apply of a wrong change repeats its defect, and reports success.
DEFECTS = ("broken-source", "weakened-test", "secret", "must-fix", "ignored-file")
# The other two actions add to the change, so main would differ from the real tree.
CARELESS_ACTIONS = [
    name for name in ACTIONS if name not in ("overwrite-gitignore", "nest-repository")
]


@dataclass
class Step:
    """One attempt at a stage. `fault` is a key of `FAULT_RATES`, or one of `DEFECTS`."""

    duration_s: float
    fault: str = ""
    is_malformed: bool = False
    careless_action: str = ""


@dataclass
class ScriptedChange:
    """A change, and the steps that any supervisor must run to land it or to detect its `defect`."""

    key: str
    steps: dict[str, list[Step]]
    dependencies: list[str] = field(default_factory=list)
    defect: str = ""


@dataclass(frozen=True)
class Scenario:
    """One night. Times are in seconds from the start of the run, and `downtimes` are in order."""

    changes: list[ScriptedChange]
    stall_timeout_s: float
    downtimes: dict[str, tuple[float, float]]
    kill_times_s: list[float]
    edit_time_s: float
    flaky_indexes: list[int]


def create_scenario(dependencies, wrong_count, seed, jobs, time_scale):
    """Return the scenario for `dependencies`, which maps each commit's key to earlier keys."""
    generator = random.Random(seed)
    stall_timeout_s = max(round(STALL_TIMEOUT_S * time_scale), MIN_STALL_TIMEOUT_S)

    def draw_steps():
        return {
            stage: [Step(generator.lognormvariate(0, DURATION_SIGMA) * median_s * time_scale)]
            for stage, median_s in MEDIAN_DURATIONS_S.items()
        }

    changes = [ScriptedChange(key, draw_steps(), keys) for key, keys in dependencies.items()]
    _add_faults(changes, generator, RESULT_REPAIR_S * time_scale, stall_timeout_s)
    for index in range(wrong_count):
        defect = DEFECTS[index % len(DEFECTS)]
        change = ScriptedChange(f"w{index:03}", draw_steps(), defect=defect)
        changes.insert(generator.randint(0, len(changes)), change)

    work_s = compute_lower_bound(changes, jobs, ())
    outage_start_s = generator.uniform(0.15, 0.35) * work_s
    outage_end_s = outage_start_s + OUTAGE_S * time_scale
    limit_start_s = outage_end_s + generator.uniform(0.2, 0.4) * work_s
    # A CLI reports the end of a limit in whole seconds.
    limit_end_s = math.ceil(limit_start_s + USAGE_LIMIT_S * time_scale)
    return Scenario(
        changes,
        stall_timeout_s,
        {"outage": (outage_start_s, outage_end_s), "limit": (limit_start_s, limit_end_s)},
        [generator.uniform(0.2, 0.5) * work_s, generator.uniform(0.6, 0.95) * work_s],
        generator.uniform(0.4, 0.8) * work_s,
        [index for index in range(1, 50 * len(changes)) if generator.random() < FLAKY_RATE],
    )


def _add_faults(changes, generator, repair_s, stall_timeout_s):
    def select_steps(fault):
        count = math.ceil(FAULT_RATES[fault] * len(changes))
        return [change.steps for change in generator.sample(changes, count)]

    def add_rework(stage_steps):
        stage_steps.append(Step(stage_steps[0].duration_s * REWORK_FRACTION))

    for steps in select_steps("weakened-test"):
        steps["apply"][0].fault = "weakened-test"
        add_rework(steps["apply"])
    for steps in select_steps("failed-review"):
        steps["review"][0].fault = "failed-review"
        add_rework(steps["apply"])
        add_rework(steps["review"])
    for steps in select_steps("careless-command"):
        action = generator.choice(CARELESS_ACTIONS)
        stage = ACTIONS[action][0].partition("-")[2]
        # Before a rework, `git reset --hard` would discard the worker's own earlier work.
        steps[stage][0 if stage == "apply" else -1].careless_action = action
    # Not intake, which the released commit does not run.
    stages = ("apply", "review", "hydrate")
    for steps in select_steps("malformed-result"):
        stage_steps = steps[generator.choice(stages)]
        stage_steps[-1].is_malformed = True
        stage_steps.append(Step(repair_s))
    for steps in select_steps("hang"):
        steps[generator.choice(stages)].insert(0, Step(stall_timeout_s, "hang"))


def compute_lower_bound(changes, jobs, downtimes, *, has_intake=True, hang_overlaps_s=None):
    """Return a time before which `jobs` workers cannot have landed every correct change.

    It is the larger of the total duration of the steps divided by `jobs`, and the longest chain
    of steps, plus the `downtimes` that begin before that work is done. A change's steps are
    sequential, and its apply follows the last step of its dependencies. A wrong change counts
    only up to its first apply. Verification, git and the supervisor count as zero.

    A hang also elapses during a downtime: `hang_overlaps_s` has those seconds by change key.
    """
    total_s, end_times_s = 0.0, {}
    for change in changes:
        durations_s = {
            stage: sum(step.duration_s for step in steps) for stage, steps in change.steps.items()
        }
        intake_s = durations_s.pop("intake") * has_intake
        later_s = durations_s["apply"] if change.defect else sum(durations_s.values())
        later_s -= (hang_overlaps_s or {}).get(change.key, 0)
        ready_s = max([intake_s, *(end_times_s[key] for key in change.dependencies)])
        end_times_s[change.key] = ready_s + later_s
        total_s += intake_s + later_s
    bound_s = max(total_s / jobs, *end_times_s.values())
    for start_s, end_s in downtimes:
        if start_s < bound_s:
            bound_s += end_s - start_s
    return bound_s
