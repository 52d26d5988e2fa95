{{- $fullname := include "node-readiness.fullname" . }}
{{- $webhooks := .Values.webhooks }}
{{- if include "node-readiness.certificateSource" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $fullname }}-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "node-readiness.labels" . | nindent 4 }}
spec:
  selector: {{- include "node-readiness.coordinatorLabels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- end }}
{{- if $webhooks.validation.enabled }}
{{- $validate := list . "/validate" $webhooks.validation.timeoutSeconds }}
{{- $ownRule := printf "request.operation == 'CREATE' && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == '%s' && object.metadata.?labels[?'app.kubernetes.io/instance'].orValue('') == '%s'" .Chart.Name .Release.Name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "node-readiness.webhookMetadata" . }}
webhooks:
  - name: rules.readiness.node.x-k8s.io
    failurePolicy: Fail
    {{- include "node-readiness.webhookCall" $validate | nindent 4 }}
    rules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: [v1alpha1], resources: [nodereadinessrules], operations: [CREATE, UPDATE], scope: Cluster}
    # What these skip cannot cause a conflict, and has to work with the coordinator down.
    matchConditions:
      - name: enforcing
        expression: "!object.?spec.?dryRun.orValue(false)"
      - name: spec-changed
        expression: request.operation == 'CREATE' || object.?spec != oldObject.?spec
      - name: not-created-by-this-release
        expression: {{ printf "!(%s)" $ownRule | quote }}
  # On a first install Helm creates this release's rules before any coordinator runs. They are checked whenever
  # one answers; a conflict that slips in shows in the status of both rules.
  - name: release-rules.readiness.node.x-k8s.io
    failurePolicy: Ignore
    {{- include "node-readiness.webhookCall" $validate | nindent 4 }}
    rules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: [v1alpha1], resources: [nodereadinessrules], operations: [CREATE], scope: Cluster}
    matchConditions:
      - name: enforcing
        expression: "!object.?spec.?dryRun.orValue(false)"
      - name: created-by-this-release
        expression: {{ $ownRule | quote }}
  # Only ever warns.
  - name: probes.readiness.node.x-k8s.io
    failurePolicy: Ignore
    {{- include "node-readiness.webhookCall" $validate | nindent 4 }}
    rules:
      - {apiGroups: [readiness.node.x-k8s.io], apiVersions: [v1alpha1], resources: [nodereadinessprobes], operations: [DELETE], scope: Cluster}
{{- end }}
{{- if $webhooks.birthGate.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "node-readiness.webhookMetadata" . }}
webhooks:
  - name: birth-gate.readiness.node.x-k8s.io
    # A node must be able to join with the coordinator down. Its agent then holds it.
    failurePolicy: Ignore
    # A later webhook may add the labels that a rule selects.
    reinvocationPolicy: IfNeeded
    {{- include "node-readiness.webhookCall" (list . "/mutate-node" $webhooks.birthGate.timeoutSeconds) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE], scope: Cluster}
    # The only update that leaves the API server is one that would open a rebooted node to pods: it takes one of
    # Kubernetes' own taints off, and a rule has yet to note the boot ID.
    matchConditions:
      - name: created-or-back-from-a-reboot
        expression: >-
          request.operation == 'CREATE' ||
          oldObject.spec.?taints.orValue([]).exists(old, old.key.startsWith('node.kubernetes.io/') &&
            !object.spec.?taints.orValue([]).exists(t, t.key == old.key && t.effect == old.effect)) &&
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('readiness.k8s.io/boot-') &&
            !object.metadata.annotations[key].contains('"' + object.status.nodeInfo.bootID + '"'))
{{- end }}

{{- define "node-readiness.webhookMetadata" -}}
metadata:
  name: {{ include "node-readiness.fullname" . }}
  labels: {{- include "node-readiness.labels" . | nindent 4 }}
  {{- if eq .Values.webhooks.certificate.source "certManager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "node-readiness.fullname" . }}-webhook
  {{- end }}
{{- end }}

{{- /* How the API server calls a webhook. Takes (list $ path timeoutSeconds). */}}
{{- define "node-readiness.webhookCall" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ last . }}
clientConfig:
  service:
    name: {{ include "node-readiness.fullname" $root }}-webhook
    namespace: {{ $root.Release.Namespace }}
    path: {{ index . 1 }}
  {{- with $root.Values.webhooks.certificate }}
  {{- if eq .source "secret" }}
  caBundle: {{ b64enc .secret.caBundle }}
  {{- end }}
  {{- end }}
{{- end }}
