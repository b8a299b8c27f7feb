spawn_cmd: scripted
started_at: "2027-01-10T08:14:41Z"
attempt: 1
token: aab82d33a471f07e5a301fe5
host: box
where:
    ssh: box
    root: ~/fab-work
    path: []
    env: []
    tree: 0bafd1f2534d6c8a8dbd820a3288ae9d9bb62df2
    prefix: ""
    folder: ~/fab-work/repo-6094b51f/ef56-apply-aab82d33a471f07e5a301fe5
notes:
    provider: scripted
    model: ""
    iteration: 0
    restarts: 0
    started: 1799568881.2673535
    outcome: success
    duration_s: 0.452
    input_tokens: 1200
    output_tokens: 300
    cost_usd: 0.4
