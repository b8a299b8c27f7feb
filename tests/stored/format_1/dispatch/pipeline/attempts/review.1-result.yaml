stage: review
status: success
verdict: fail
findings: {must_fix: ['wrong']}
