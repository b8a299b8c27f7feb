id: {ID}
name: {NAME}
created: {CREATED}
created_by: {CREATED_BY}
change_type: feat
issues: []
progress:
    intake: pending
    apply: pending
    review: pending
    hydrate: pending
    ship: pending
    review-pr: pending
plan:
    generated: false
    task_count: 0
    acceptance_count: 0
    acceptance_completed: 0
confidence:
    certain: 0
    confident: 0
    tentative: 0
    unresolved: 0
    score: 0.0
stage_metrics: {}
prs: []
last_updated: {CREATED}
