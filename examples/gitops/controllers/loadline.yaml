apiVersion: v1
kind: Namespace
metadata:
  name: loadline-system
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: loadline
  namespace: loadline-system
spec:
  interval: 10m
  chart:
    spec:
      # Point this at a repository that holds the chart.
      chart: ./charts/loadline
      sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
  values:
    images:
      prefix: registry.example.com/loadline
    operator:
      replicas: 2
    minimumIsolation: container
    tiers:
      container: {enabled: true}
      kernel: {enabled: true}
