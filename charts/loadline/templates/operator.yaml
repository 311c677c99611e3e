apiVersion: v1
kind: ConfigMap
metadata:
  name: loadline-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "loadline.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loadline-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "loadline.operatorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "loadline.operatorLabels" . | nindent 8 }}
      annotations:
        loadline.dev/config-sha256: {{ include "loadline.config" . | sha256sum | quote }}
        {{- with .Values.operator.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: loadline-operator
      terminationGracePeriodSeconds: {{ add .Values.limits.maxTimeoutSeconds 30 }}
      {{- with .Values.images.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.operator.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.operator.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.operator.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "loadline.operatorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "loadline.image" (list . "loadline-operator") | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args: [/etc/loadline/config.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
          securityContext: {{- include "loadline.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/loadline, readOnly: true}
      volumes:
        - name: config
          configMap: {name: loadline-operator}
{{- if gt (int .Values.operator.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: loadline-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "loadline.operatorLabels" . | nindent 6 }}
{{- end }}
