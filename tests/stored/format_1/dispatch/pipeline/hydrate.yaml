pid: 29375
pgid: 29375
spawn_cmd: scripted
started_at: "2027-01-10T08:14:38Z"
attempt: 1
token: 566b1e87c7f1c44a932591e2
process_start: 120005
boot_id: 00000000-0000-4000-8000-000000000000
notes:
    provider: scripted
    model: ""
    iteration: 1
    restarts: 0
    started: 1799568878.132207
    outcome: success
    duration_s: 0.015
