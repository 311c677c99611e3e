tiers:
  process: {enabled: true}
runtimes:
  javascript:
    pool: {warm: 4, max: 16}
