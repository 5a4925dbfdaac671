# Your own Postgres, HashiCorp Vault, object storage and an Ingress. Replace whatever says `example`, create the
# Secrets `database` and `vault-database` (docs/deployment.md), and then: kubectl apply -k deploy/production
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes/base, ingress.yaml]
images:
  - {name: wakeful, newName: registry.example.com/wakeful}
configMapGenerator:
  - name: settings
    namespace: wakeful
    behavior: merge
    literals:
      - WAKEFUL_KUBERNETES_IMAGE=registry.example.com/wakeful-sandbox:0.1.0
      - WAKEFUL_BLOB_URL=s3://example-bucket/wakeful
      - WAKEFUL_PREVIEW_DOMAIN=preview.example.net
      - WAKEFUL_HASHICORP_URL=https://vault.example.com:8200
      - WAKEFUL_HASHICORP_KUBERNETES_ROLE=wakeful
patches:
  # The proxy logs in to HashiCorp Vault as its service account, which has no rights in the cluster.
  - target: {kind: Deployment, name: vault-proxy}
    patch: |-
      - {op: replace, path: /spec/template/spec/automountServiceAccountToken, value: true}
