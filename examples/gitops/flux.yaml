# Flux applies the chart first, then the profiles, which need its CRDs. It waits until each profile is Ready.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: loadline
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/controllers
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: loadline-profiles
  namespace: flux-system
spec:
  dependsOn:
    - name: loadline
  interval: 10m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/profiles
  prune: true
  wait: true
