{{- if .Values.attester.enabled }}
{{- $namespace := .Values.attester.namespace }}
{{- if has $namespace (list .Release.Namespace .Values.sandboxes.namespace) }}
{{- fail "attester.namespace must be one where the operator has no rights" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: loadline-attest
  namespace: {{ $namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: loadline-attest
  labels: {{- include "loadline.labels" . | nindent 4 }}
rules:
  - {apiGroups: [loadline.dev], resources: [sandboxruns, sandboxsessions], verbs: [get, list, watch]}
  - {apiGroups: [loadline.dev], resources: [sandboxruns/status, sandboxsessions/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: loadline-attest
  labels: {{- include "loadline.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: loadline-attest}
subjects:
  - {kind: ServiceAccount, name: loadline-attest, namespace: {{ $namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loadline-attest
  namespace: {{ $namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  # It catches up after any gap, and two at once would print each envelope twice.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: loadline, app.kubernetes.io/component: attester}
  template:
    metadata:
      labels: {app.kubernetes.io/name: loadline, app.kubernetes.io/component: attester}
    spec:
      serviceAccountName: loadline-attest
      securityContext: {fsGroup: 65532}
      {{- include "loadline.scheduling" . | nindent 6 }}
      containers:
        - name: attester
          image: {{ include "loadline.image" (list . "loadline-attest") | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args: [serve, --key, /etc/loadline/key.pem]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          {{- include "loadline.daemon" . | nindent 10 }}
          resources: {{ toJson .Values.attester.resources }}
          volumeMounts:
            - {name: key, mountPath: /etc/loadline, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: {{ quote .Values.attester.keySecret }}, defaultMode: 288}
---
apiVersion: v1
kind: Service
metadata:
  name: loadline-metrics
  namespace: {{ $namespace }}
  labels: {app.kubernetes.io/name: loadline, app.kubernetes.io/component: attester}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: loadline, app.kubernetes.io/component: attester}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- end }}
