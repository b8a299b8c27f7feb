stage: hydrate
status: success
summary: hydrate of gh78
verdict: pass
