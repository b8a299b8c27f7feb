stage: apply
status: success
summary: apply of ef56
verdict: pass
