apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "wattchdog.name" . }}
data:
  config.toml: |
    {{- include "wattchdog.config" . | nindent 4 }}
  {{- range $phase := list "diagnostics" "network" "fabric" }}
  {{- with index $.Values.jobs $phase }}
  {{ $phase }}.yaml: |
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- if .Values.jobs.burn.enabled }}
  burn.yaml: |
    {{- include "wattchdog.burnPod" . | nindent 4 }}
  {{- end }}
