pid: 29271
pgid: 29271
spawn_cmd: scripted
started_at: "2027-01-10T08:14:37Z"
attempt: 1
token: b973fb1bd03347c27de99b75
process_start: 119981
boot_id: 00000000-0000-4000-8000-000000000000
notes:
    provider: scripted
    model: ""
    iteration: 1
    restarts: 0
    started: 1799568877.893774
    outcome: rejected
    duration_s: 0.018
