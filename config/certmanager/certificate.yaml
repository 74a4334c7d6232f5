# kustomize does not know cert-manager's references, so they are written with the prefix and
# namespace of config/default. clusterctl rewrites the namespace for --target-namespace.
#
# The serving certificate has a CA of its own. A renewal reaches the API server at once and the Pods up to a
# minute later, so a self-signed one would fail every new connection in between.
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
  name: ca
  namespace: system
spec:
  isCA: true
  commonName: capi-preflight-ca
  duration: 87600h
  issuerRef: {kind: Issuer, name: capi-preflight-selfsigned-issuer}
  secretName: capi-preflight-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ca-issuer
  namespace: system
spec:
  ca: {secretName: capi-preflight-ca}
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
  issuerRef: {kind: Issuer, name: capi-preflight-ca-issuer}
  secretName: capi-preflight-serving-cert
  # The key also signs hooks, and a renewal must not void those signatures.
  privateKey: {rotationPolicy: Never}
