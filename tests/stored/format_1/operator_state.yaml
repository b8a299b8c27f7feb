autopilot:
    queue:
        - mn34
        - op56
    current: op56
    completed:
        - mn34
    state: paused
    mode: cherry-pick-ladder
autopilot_run:
    repos:
        mn34: /sandbox/repo
        op56: /sandbox/repo
    stopped:
        op56: 'the worker asks: Tabs or spaces?'
    halted: true
branch_map:
    ab12:
        branch: work
        repo: /sandbox/repo
    mn34:
        branch: 260101-mn34-add-thing
        repo: /sandbox/repo
last_tick_at: "2027-01-10T08:14:48Z"
monitored:
    ab12:
        pane: '%1'
        repo: /sandbox/repo
        session: main
        stage: apply
        stop_stage: hydrate
        spawned_by: null
        depends_on: []
        branch: work
        enrolled_at: "2027-01-10T08:14:46Z"
        last_transition: "2027-01-10T08:14:48Z"
notes:
    - id: n1
      kind: correction
      text: Never on a Friday.
      created_at: "2027-01-10T08:14:46Z"
      updated_at: "2027-01-10T08:14:46Z"
      resolved: true
      resolved_at: "2027-01-10T08:14:46Z"
    - id: n2
      kind: correction
      text: Nor on a Monday.
      refs:
        - ab12
      created_at: "2027-01-10T08:14:46Z"
      updated_at: "2027-01-10T08:14:46Z"
      resolved: false
      resolved_at: null
notes_seq: 2
reported:
    - completed mn34
    - stopped op56
tick_count: 1
watches:
    bugs:
        enabled: true
        source: linear
        query:
            team: DEV
        target_repo: /sandbox/repo
        stop_stage: hydrate
        known: []
        completed:
            - DEV-41
        last_checked: "2027-01-10T08:14:47Z"
        last_error: null
        instructions: Small ones only.
