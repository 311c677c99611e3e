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
  - {apiGroups: [loadline.dev], resources: [sandboxruns, sandboxsessions], verbs: [create, get, list, watch, patch, update, delete, deletecollection]}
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
  - {apiGroups: [loadline.dev], resources: [sandboxruns, sandboxsessions], verbs: [get, list, watch]}
---
# Whoever has this can send any Secret of the operator's namespace to a server of their choice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-profile-manager
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [loadline.dev], resources: [grantprofiles], verbs: [create, get, list, watch, patch, update, delete]}
{{- range $namespace, $most := .Values.limits.storedRunQuotas }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: loadline-stored-runs
  namespace: {{ $namespace }}
  labels: {{- include "loadline.labels" $ | nindent 4 }}
spec:
  hard:
    count/sandboxruns.loadline.dev: {{ int $most | quote }}
    count/sandboxsessions.loadline.dev: {{ int $most | quote }}
{{- end }}
