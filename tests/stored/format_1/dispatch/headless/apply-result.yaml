stage: apply
status: success
summary: apply of cd34
verdict: pass
