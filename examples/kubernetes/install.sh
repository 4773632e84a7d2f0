#!/bin/sh
# Installs the example webhook in the namespace webhook-example of kubectl's current cluster, with a certificate of its
# own. The webhook is then asked about each new ConfigMap in a namespace that has the label webhook-example=checked.
set -eu

namespace=webhook-example
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

kubectl create namespace $namespace
kubectl label namespace $namespace pod-security.kubernetes.io/enforce=restricted pod-security.kubernetes.io/warn=restricted

host=webhook.$namespace.svc
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "/CN=$host" \
	-addext "subjectAltName=DNS:$host" -keyout "$work/key" -out "$work/certificate"
kubectl -n $namespace create secret tls webhook-tls --cert "$work/certificate" --key "$work/key"
kubectl -n $namespace apply --warnings-as-errors -f "$(dirname "$0")/webhook.yaml"

kubectl apply -f - <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: webhook-example
webhooks:
  - name: webhook.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    namespaceSelector:
      matchLabels: {webhook-example: checked}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
    clientConfig:
      service: {namespace: $namespace, name: webhook, path: /validate}
      caBundle: $(openssl base64 -A -in "$work/certificate")
END
