stage: apply
status: success
summary: apply of gh78
verdict: pass
