{{- if not .Values.tls.existingSecret }}
{{- $name := include "wattchdog.name" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "wattchdog.tlsSecret" . }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace (include "wattchdog.tlsSecret" .)).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $authority := genCAWithKey $name 3650 (genPrivateKey "ecdsa") }}
  {{- $names := list (printf "%s.%s.svc" $name .Release.Namespace) }}
  {{- $own := genSignedCertWithKey $name (list "127.0.0.1") $names 3650 $authority (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $own.Cert }}
  tls.key: {{ b64enc $own.Key }}
  {{- end }}
{{- end }}
