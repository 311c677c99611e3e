apiVersion: loadline.dev/v1alpha1
kind: GrantProfile
metadata:
  name: inventory
spec:
  baseUrl: https://inventory.example.com
  allowedNamespaces: [default]
  credential:
    bearer:
      secretRef: {name: inventory, key: token}
  allow:
    - route: GET /items
    - route: GET /items/*
  advice: caller
  batchOf:
    GET /items: [GET /items/*]
---
apiVersion: v1
kind: Secret
metadata:
  name: inventory
  namespace: loadline-system
stringData:
  token: not-a-real-token
