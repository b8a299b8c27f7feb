id: gh78
name: 260101-gh78-add-thing
created: 2026-01-01T00:00:00Z
created_by: test
change_type: test
issues: []
progress:
    intake: done
    apply: done
    review: done
    hydrate: done
    ship: active
    review-pr: pending
plan:
    generated: true
    task_count: 1
    acceptance_count: 1
    acceptance_completed: 1
confidence:
    certain: 1
    confident: 0
    tentative: 0
    unresolved: 0
    score: 5.0
    fuzzy: true
    dimensions:
        signal: 90.0
        reversibility: 90.0
        competence: 90.0
        disambiguation: 90.0
stage_metrics:
    apply: {started_at: "2027-01-10T08:14:37Z", driver: fab-run, iterations: 1, completed_at: "2027-01-10T08:14:38Z"}
    review: {started_at: "2027-01-10T08:14:38Z", driver: fab-run, iterations: 2, completed_at: "2027-01-10T08:14:38Z"}
    hydrate: {started_at: "2027-01-10T08:14:38Z", driver: fab-run, iterations: 1, completed_at: "2027-01-10T08:14:38Z"}
    ship: {started_at: "2027-01-10T08:14:38Z", driver: fab-run, iterations: 1}
prs: []
summary: hydrate of gh78
last_updated: 2027-01-10T08:14:38Z
