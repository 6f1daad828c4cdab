{{- $name := include "wattchdog.name" . }}
{{- $labels := include "wattchdog.labels" (list . "service") | fromYaml }}
{{- $monitor := .Values.monitoring.serviceMonitor }}
{{- $rule := .Values.monitoring.prometheusRule }}
{{- if $monitor.enabled }}
{{- if not .Values.pages.tokenSecret }}
{{- fail "monitoring.serviceMonitor needs pages.tokenSecret, since the metrics are served with the pages" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge dict $monitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  # The rules expect job="wattchdog", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: pages
      path: /metrics
      interval: {{ quote $monitor.interval }}
      authorization:
        type: Bearer
        credentials: {name: {{ quote .Values.pages.tokenSecret }}, key: token}
{{- end }}
{{- if $rule.enabled }}
{{- $rules := .Files.Get "alerts.yml" }}
{{- with include "wattchdog.publicUrl" . }}
{{- $rules = replace "http://127.0.0.1:9477/" (printf "%s/" .) $rules }}
{{- end }}
{{- if $monitor.enabled }}
{{- /* Otherwise another release that is up would hide that this one is down. */}}
{{- $own := printf "up{job=\"wattchdog\",namespace=%q,service=%q}" .Release.Namespace $name }}
{{- $rules = replace "up{job=\"wattchdog\"}" $own $rules }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge dict $rule.labels $labels | toYaml | nindent 4 }}
spec: {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}
