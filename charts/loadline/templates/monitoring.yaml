apiVersion: v1
kind: Service
metadata:
  name: loadline-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.operatorLabels" . | nindent 4 }}
spec:
  # Headless, so that each replica is scraped by itself.
  clusterIP: None
  selector: {{- include "loadline.operatorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: loadline
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) .serviceMonitor.labels (include "loadline.labels" $ | fromYaml) | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: loadline}
  namespaceSelector:
    matchNames: [{{ $.Release.Namespace }}, {{ $.Values.attester.namespace }}]
  endpoints:
    - port: metrics
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: loadline
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) .alerts.labels (include "loadline.labels" $ | fromYaml) | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: loadline-dashboard
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict) .dashboard.labels (include "loadline.labels" $ | fromYaml) | toJson }}
data:
  loadline.json: | {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
