spawn_cmd: python3 -IS /source/tests/support/tui.py /sandbox/tui-7aec5e43.log
started_at: "2027-01-10T08:14:42Z"
pane: '%3'
window: fab-ab12-apply
pane_pid: 30543
delivered: true
attempt: 1
token: 32e5bf6ab31fd8bce72cc63f
process_start: 120432
boot_id: 00000000-0000-4000-8000-000000000000
where:
    tmux:
        socket: /sandbox/tmux-0/default
        server_pid: 28136
        server_start: 119661
        tty: /dev/pts/3
        split: true
notes:
    provider: scripted
    model: ""
    iteration: 0
