pid: 29326
pgid: 29326
spawn_cmd: scripted
started_at: "2027-01-10T08:14:38Z"
attempt: 2
token: 00206683bd5a4b74181f8211
process_start: 119998
boot_id: 00000000-0000-4000-8000-000000000000
notes:
    provider: scripted
    model: ""
    iteration: 2
    restarts: 0
    started: 1799568878.0610018
    outcome: success
    duration_s: 0.031
