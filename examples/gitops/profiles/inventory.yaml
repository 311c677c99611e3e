# The Secret is not in Git. Bring it to loadline-system with SOPS or External Secrets; the profile is Ready once it is there.
apiVersion: loadline.dev/v1alpha1
kind: GrantProfile
metadata:
  name: inventory
spec:
  baseUrl: https://inventory.example.com/v2
  namespaceSelector:
    matchLabels: {example.com/agents: "true"}
  minimumIsolation: kernel
  credential:
    bearer:
      secretRef: {name: inventory, key: token}
  allow:
    - {route: GET /items, query: [page]}
    - {route: GET /items/*}
    - {route: POST /orders, maxCallsPerRun: 1}
  showHeaders: [Link]
  advice: caller
  batchOf:
    GET /items: [GET /items/*]
