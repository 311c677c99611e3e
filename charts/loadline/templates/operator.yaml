# The operator fills it with the key that it shows to runner pods.
apiVersion: v1
kind: Secret
type: loadline.dev/link-identity
metadata:
  name: loadline-operator-link
  namespace: {{ .Release.Namespace }}
  labels: {{- include "loadline.labels" . | nindent 4 }}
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
        # In the pod itself, because a kubelet can give a new pod its stale copy of a ConfigMap.
        loadline.dev/config: | {{- include "loadline.config" . | nindent 10 }}
        {{- with .Values.operator.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: loadline-operator
      terminationGracePeriodSeconds: {{ add .Values.limits.maxTimeoutSeconds 30 }}
      {{- include "loadline.scheduling" . | nindent 6 }}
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
          {{- include "loadline.daemon" . | nindent 10 }}
          resources: {{ toJson .Values.operator.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/loadline, readOnly: true}
            {{- range $name, $service := pick .Values.tiers.vm "e2b" "dockerCloud" }}{{ if $service.enabled }}
            - {name: {{ lower $name }}, mountPath: /etc/loadline-vm/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        {{- range $name, $service := pick .Values.tiers.vm "e2b" "dockerCloud" }}{{ if $service.enabled }}
        {{- if not $service.templates }}{{ fail (printf "tiers.vm.%s.templates is empty" $name) }}{{ end }}
        - name: {{ lower $name }}
          secret: {secretName: {{ quote $service.keySecret }}, optional: true}
        {{- end }}{{ end }}
        - name: config
          downwardAPI:
            items: [{path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['loadline.dev/config']"}}]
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
