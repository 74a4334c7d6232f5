# kustomize does not know cert-manager's references, so they are written with the prefix and
# namespace of config/default. clusterctl rewrites the namespace for --target-namespace.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: selfsigned-issuer
  namespace: system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: serving-cert
  namespace: system
spec:
  dnsNames:
  - capi-preflight-webhook-service.capi-preflight-system.svc
  - capi-preflight-webhook-service.capi-preflight-system.svc.cluster.local
  issuerRef: {kind: Issuer, name: capi-preflight-selfsigned-issuer}
  secretName: capi-preflight-webhook-service-cert
