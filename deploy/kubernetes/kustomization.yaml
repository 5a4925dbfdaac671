# A whole installation for trials: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base, postgres.yaml]
patches:
  - target: {kind: Job, name: generate-secrets}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --postgres-host=postgres}
