{{- if eq .Values.sandboxes.namespace .Release.Namespace }}
{{- fail "sandboxes.namespace must differ from the release's namespace, which holds the credentials" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.sandboxes.namespace }}
  labels:
    {{- include "loadline.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
# It has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadline-sandbox
  namespace: {{ .Values.sandboxes.namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# A second wall: the runner's own filter already keeps guests off the network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: loadline-operator-only
  namespace: {{ .Values.sandboxes.namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "loadline.operatorLabels" . | nindent 14 }}
      ports:
        - {protocol: TCP, port: 7466}
