apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadline-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-operator
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [loadline.dev], resources: [sandboxruns, sandboxsessions], verbs: [get, list, watch, delete]}
  - {apiGroups: [loadline.dev], resources: [sandboxruns/status, sandboxsessions/status], verbs: [update]}
  - {apiGroups: [loadline.dev], resources: [grantprofiles], verbs: [list, watch]}
  - {apiGroups: [loadline.dev], resources: [grantprofiles/status], verbs: [patch]}
  # For a namespace's floor, and for a profile's namespaceSelector.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: loadline-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [loadline-operator-link], verbs: [get, update]}
  {{- if or .Values.tiers.vm.e2b.enabled .Values.tiers.vm.dockerCloud.enabled }}
  # The allowance's ledger. It is the operator's own, so that it outlives the release.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [loadline-allowance], verbs: [get, update]}
  {{- end }}
  # To learn whether the operator that holds a run is still alive.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [loadline-operator], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: loadline-operator
  namespace: {{ .Values.sandboxes.namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, list, watch]}
  # A sidecar's log gives its certificate.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- range $namespace := list "" .Release.Namespace .Values.sandboxes.namespace }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: loadline-operator
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "loadline.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: loadline-operator}
subjects:
  - {kind: ServiceAccount, name: loadline-operator, namespace: {{ $.Release.Namespace }}}
{{- end }}
