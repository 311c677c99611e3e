attester:
  enabled: true
tiers:
  process: {enabled: true}
runtimes:
  javascript:
    pool: {warm: 4, max: 16}
  python:
    enabled: true
    pool: {warm: 1, max: 4}
  node:
    enabled: true
    pool: {warm: 1, max: 4}
