stage: review
status: success
summary: review of gh78
verdict: pass
