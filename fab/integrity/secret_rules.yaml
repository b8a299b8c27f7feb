# Additions to the scanner's bundled rules, which report an AWS key only as a complete pair.
rules:
  - name: AWS access key id
    id: fab.aws-access-key-id
    pattern: '\b((?:AKIA|ASIA)[A-Z0-9]{16})\b'
    min_entropy: 3.0
    confidence: medium
    pattern_requirements:
      ignore_if_contains: [EXAMPLE]
  - name: Random value assigned to a credential's name
    id: fab.assigned-credential
    pattern: '(?i)(?:secret|secret_?(?:access_?)?key|api_?key|token|password)["'']? {0,3}[:=] {0,3}["'']?([a-z0-9+/]{24,100})(?:["''=\s]|$)'
    min_entropy: 4.2
    confidence: medium
    pattern_requirements:
      min_digits: 2
      ignore_if_contains: [EXAMPLE, abcdef, "123456"]
