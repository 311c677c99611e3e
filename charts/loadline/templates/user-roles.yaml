# Roles for you to bind. None can write a status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-runner
  labels:
    {{- include "loadline.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateToDefaultRoles }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - {apiGroups: [loadline.dev], resources: [sandboxruns], verbs: [create, get, list, watch, patch, update, delete, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-viewer
  labels:
    {{- include "loadline.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateToDefaultRoles }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - {apiGroups: [loadline.dev], resources: [sandboxruns], verbs: [get, list, watch]}
---
# Whoever has this can send any Secret of the operator's namespace to a server of their choice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-profile-manager
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [loadline.dev], resources: [grantprofiles], verbs: [create, get, list, watch, patch, update, delete]}
